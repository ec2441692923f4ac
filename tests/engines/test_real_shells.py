"""Printed commands, run by real shells into a stub that records what it is given."""

import os
import shutil
import subprocess

import pytest
from helpers import PC, synthetic_model, write_gguf

from simulator.engines.shells import shell_line

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stub is a script")
PROGRAMS = {"posix": ["bash", "--norc"], "powershell": ["pwsh", "-NoProfile", "-File"]}
STUB = '#!/bin/sh\nprintf "%s\\0" "$@" > "$CALL.words"\nenv > "$CALL.variables"\n'
AWKWARD = 'it\'s "my" mod\u00e8le \u2018\u6a21\u578b\u201d $HOME `a` 50% & (b); [c]* !d'
WORDS = [
    AWKWARD, "", "1,2", r"blk\.(1|2[0-9])\.ffn_.*_exps=CPU", "-ot=blk.1=CPU", "-x:y", "--", "007",
    "1kb", "-0.5", '{"a": "b c"}', "C:\\my models\\", "*", "~", "@a", "#a", "\u2013a", "a\nb",
]  # fmt: skip
KEY = "-a b'c\"d$e"


@pytest.fixture(params=PROGRAMS)
def shell(request):
    if not shutil.which(PROGRAMS[request.param][0]):
        pytest.skip(f"there is no {PROGRAMS[request.param][0]}")
    return request.param


def run(lines, shell, folder, **variables):
    """The words and variables that each line passes on; None if it started nothing."""
    for name in ("llama-server", "vllm", "my server"):
        (folder / name).write_text(STUB)
        (folder / name).chmod(0o755)
    form = (
        "(export CALL={}\n{}\n)" if shell == "posix" else "$env:CALL={}; try {{\n{}\n}} catch {{}}"
    )
    script = folder / "script.ps1"
    script.write_text("\n".join(form.format(*pair) for pair in enumerate(lines)), "utf-8")
    variables |= {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": str(folder)}
    variables |= {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    inherited = {name: value for name, value in os.environ.items() if name.startswith("DOTNET")}
    subprocess.run([*PROGRAMS[shell], script], cwd=folder, env=inherited | variables, timeout=120)

    def call(number):
        if not (file := folder / f"{number}.words").exists():
            return None
        recorded = file.with_suffix(".variables").read_text("utf-8").splitlines()
        return file.read_text("utf-8").split("\0")[:-1], recorded

    return map(call, range(len(lines)))


def test_a_command_runs_as_printed(shell, tmp_path, moesim):
    (tmp_path / AWKWARD).mkdir()
    model = write_gguf(tmp_path / AWKWARD / "m-Q4_K.gguf", synthetic_model())

    def planned(*words):
        ran = moesim("plan", *PC, "--shell", shell, "--json", *words)
        assert ran.status == 0, ran.err
        return ran.json["command"]

    lines = [
        shell_line({"A": AWKWARD, "B": "0,1"}, ["llama-server", *WORDS], shell),
        shell_line({}, ["~/my server", f"~/{AWKWARD}", "$HOME/a b", "%MODELS%/a b"], shell),
        shell_line({}, ["llama-server", f"https://$URL_LOGIN@host/{AWKWARD}"], shell),
        planned(model, "--", "-c", "4096", "--alias", AWKWARD, "--api-key", "pasted"),
        planned(model, "--", "-c", "4096", "--hf-token", "pasted"),
    ]
    words, folders, address, keyed, unset = run(
        lines, shell, tmp_path, LLAMA_API_KEY=KEY, URL_LOGIN="me:a$b", MODELS="/my models"
    )
    assert words[0] == WORDS
    assert {f"A={AWKWARD}", "B=0,1"} <= set(words[1])
    assert folders[0] == [f"{tmp_path}/{AWKWARD}", f"{tmp_path}/a b", "/my models/a b"]
    assert address[0] == [f"https://me:a$b@host/{AWKWARD}"]
    given = dict(zip(keyed[0], keyed[0][1:], strict=False))
    assert (given["-m"], given["--alias"], given["--api-key"]) == (str(model), AWKWARD, KEY)
    assert unset is None
