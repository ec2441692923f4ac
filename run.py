"""Set up a private environment on first use, then run moesim or its checks in it.

python run.py predict ...    any moesim command
python run.py test           the test suite
python run.py lint           ruff and mypy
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
CHECKS = {
    "test": [["pytest", "-n", "auto", "--maxprocesses", "4"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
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
    if not arguments or arguments[0] not in CHECKS:
        install("")
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches moesim, which then ends
        return subprocess.call([PYTHON, "-m", "simulator", *arguments])
    install(arguments[0])
    for check in CHECKS[arguments[0]]:
        if status := subprocess.call([PYTHON, "-m", *check, *arguments[1:]], cwd=ROOT):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
