"""Find the user's llama-bench, and run it without a shell."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from simulator.engines.llama_cpp.programs import verb_for
from simulator.errors import InputError
from simulator.readers.files import MAX_TEXT_BYTES, PathLike, reason, to_text

_NAMES = ("llama-bench", "llama")  # The second is all of llama.cpp in one program.
_USUAL_FOLDERS = ("~/llama.cpp/build/bin", "~/llama.cpp/build/bin/Release", "~/llama.cpp")


class Finished(NamedTuple):
    output: str  # whatever it wrote, even if it then failed
    failure: str  # the message of its error, or empty
    was_interrupted: bool = False


def find_bench(given: PathLike | None) -> list[str]:
    """Give the words that start it. Unless it is given, it is on the PATH or where it is built."""
    if given is None:
        folders = [os.environ.get("PATH", ""), *map(os.path.expanduser, _USUAL_FOLDERS)]
        candidates = [shutil.which(name, path=os.pathsep.join(folders)) for name in _NAMES]
        problem = "llama-bench is not on the PATH, nor is llama; say where with --llama-bench"
    else:
        path = Path(given).expanduser().absolute()
        files = [path / name for name in _NAMES] if path.is_dir() else [path]
        candidates = [shutil.which(str(file)) for file in files]
        problem = f"{given} is not a program that can be run, nor a folder with llama-bench"
    program = next(filter(None, candidates), None)
    if program is None:
        raise InputError(problem)
    return [program, *verb_for(program, "llama-bench")]


def run_bench(command: Sequence[str], variables: Mapping[str, str], seconds: float) -> Finished:
    failure, was_interrupted = "", False
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            status = subprocess.run(
                command,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                timeout=max(seconds, 0),
            ).returncode
            if status:
                failure = f"it stopped with status {status}: {_last_error(errors)}".rstrip(": ")
        except subprocess.TimeoutExpired:
            failure = "the time ran out; allow more --minutes"
        except KeyboardInterrupt:
            failure, was_interrupted = "it was interrupted", True
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {reason(error)}") from None
        output.seek(0)
        text = to_text(output.read(MAX_TEXT_BYTES))
    return Finished(text, failure, was_interrupted)


def _last_error(errors: IO[bytes]) -> str:
    size = errors.seek(0, os.SEEK_END)
    errors.seek(max(size - 4000, 0))
    lines = to_text(errors.read()).strip().splitlines() or [""]
    telling = [line for line in lines if "error" in line.lower()] or lines
    # A failed load gives its cause first, and then only that it failed.
    causes = [line for line in telling if "error loading model" in line]
    return (causes or telling)[-1].strip()[:200]
