"""Set up a private environment on first use, then run moesim or its checks in it.

python run.py predict ...    any moesim command
python run.py test           the test suite
python run.py lint           ruff and mypy
python run.py notebook       open the notebooks in JupyterLab
python run.py renew          run the notebooks, and store their outputs in them
"""

import compileall
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# Each task has the extra that it needs, and the modules that it runs.
TASKS = {
    "test": ("test", [["pytest", "-n", "auto", "--maxprocesses", "4"]]),
    "lint": ("lint", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]),
    "notebook": ("notebook", [["jupyterlab", "notebooks"]]),
    "renew": ("notebook", [["notebooks.renew"]]),
}


def install(extra: str) -> None:
    """Install the project with one extra, unless that was done for this pyproject.toml."""
    stamp = ENVIRONMENT / f"installed-{extra}"
    wanted = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {ENVIRONMENT} ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "-e", f".[{extra}]" if extra else "."], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    compileall.compile_dir(ROOT / "simulator", quiet=1)  # pip does not, for an editable install
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    task = TASKS.get(arguments[0]) if arguments else None
    install(task[0] if task else "")
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the program, which then ends
    if task is None:
        return subprocess.call([PYTHON, "-m", "simulator", *arguments])
    for step in task[1]:
        if status := subprocess.call([PYTHON, "-m", *step, *arguments[1:]], cwd=ROOT):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
