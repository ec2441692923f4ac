"""The command line. Results go to standard output; warnings and progress to standard error."""

import copy
import errno
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from simulator import __version__
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.presentation.blocks import printable

# Each command's module is imported only when it runs.
_COMMANDS = {
    "predict": "predicting", "batch": "predicting", "sweep": "predicting",
    "plan": "choosing", "compare": "choosing", "upgrade": "choosing",
    "sensitivity": "what_ifs", "solve": "what_ifs",
    "measure": "measuring", "calibrate": "measuring", "diagnose": "measuring",
    "validate": "measuring",
    "inspect": "describing", "list": "describing", "detect": "describing",
    "serve": "serving",
}  # fmt: skip
_WITHOUT_ENGINE_FLAGS = ("batch", "detect", "inspect", "list", "serve")
_BAD_INPUT = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), f"{cmd_name}_command"
        )
        return _checking_outputs(command)


def _checking_outputs(command: click.Command) -> click.Command:
    from simulator.presentation.cli.wiring import check_outputs

    def callback(**given: Any) -> None:
        check_outputs(str(command.name), given)
        click.get_current_context().invoke(command, **given)

    checking = copy.copy(command)
    checking.callback = callback
    return checking


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="moesim")
def moesim() -> None:
    """Predict speed and memory of Mixture-of-Experts models that do not fit in VRAM.

    An engine's own flags follow `--`:

    \b
      moesim predict gpt-oss-120b --gpu "RTX 3090" --cpu 7950X --ram "64GB DDR5-6000" -- -ncmoe 24
    """


def run(arguments: Sequence[str]) -> int:
    words = list(arguments)
    split = words.index("--") if "--" in words else len(words)
    try:
        if words[split + 1 :] and words[0] in _WITHOUT_ENGINE_FLAGS:
            raise InputError(f"{words[0]} takes no engine flags after `--`")
        moesim.main(
            words[:split],
            "moesim",
            standalone_mode=False,
            obj=words[split + 1 :],
            windows_expand_args=False,
        )
    except InputError as error:
        # A command that was given in the wrong place, such as the model's, is quoted unread.
        print(f"error: {printable(without_secrets(str(error)))}", file=sys.stderr)
        return _BAD_INPUT
    except click.ClickException as error:
        shown = io.StringIO()
        error.show(shown)
        print(without_secrets(shown.getvalue()), end="", file=sys.stderr)
        if isinstance(error, click.NoSuchOption) and (
            re.match(r"-\w|--(n-|ctx|cpu-moe|flash)", error.option_name)
        ):
            print("An engine's own flags, such as -ngl, go after `--`.", file=sys.stderr)
        return _BAD_INPUT
    except click.Abort:
        return 130
    return 0


def _start_quickly() -> None:
    """A prediction is nearly all start-up, so skip optional work that libraries do on import."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    sys.modules.setdefault("wcwidth", None)  # type: ignore[arg-type]  # texttable can do without
    gc.set_threshold(200_000)


def main() -> None:
    _start_quickly()
    # An orderly exit removes a half-written file, and ends a running benchmark.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a Windows pipe cannot encode every name
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "standard output is closed")
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except (OSError, MemoryError) as error:
        problem = "out of memory" if isinstance(error, MemoryError) else error.strerror
        print(f"error: cannot finish the answer: {problem}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the exit would try to write it again
        status = 1
    gc.freeze()  # so that the exit does not walk every object
    sys.exit(status)
