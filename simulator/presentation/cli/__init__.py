"""Run the command line. Results go to standard output, and all else to standard error."""

import errno
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

import click

from simulator import __version__
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.presentation.blocks import printable
from simulator.presentation.cli import choosing, describing, measuring, predicting, serving, wiring

_WITHOUT_ENGINE_FLAGS = ("batch", "detect", "inspect", "list", "routing", "serve")
_LIKE_AN_ENGINES = re.compile(r"-\w|--(n-|ctx|cpu-moe|flash)")
_BAD_INPUT = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Help lists them in the order of their use, and not by the alphabet."""
        return list(self.commands)

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        """Every command checks the files that it would write before it starts to work."""
        work: Any = cmd.callback

        def checked(**given: Any) -> None:
            wiring.check_outputs(str(cmd.name), given)
            work(**given)

        cmd.callback = checked
        super().add_command(cmd, name)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="moesim")
def moesim() -> None:
    """Predict speed and memory of Mixture-of-Experts models that do not fit in VRAM.

    An engine's own flags follow `--`:

    \b
      moesim predict gpt-oss-120b --gpu "RTX 3090" --cpu 7950X --ram "64GB DDR5-6000" -- -ncmoe 24
    """


for command in (
    choosing.recommend_command,
    predicting.predict_command, predicting.batch_command, predicting.sweep_command,
    choosing.plan_command, choosing.compare_command, choosing.upgrade_command,
    choosing.experts_command, describing.routing_command,
    predicting.sensitivity_command, predicting.solve_command,
    measuring.measure_command, measuring.calibrate_command, measuring.diagnose_command,
    measuring.validate_command,
    describing.inspect_command, describing.list_command, describing.detect_command,
    serving.serve_command,
):  # fmt: skip
    moesim.add_command(command)


def run(arguments: Sequence[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    own, flags = list(arguments[:split]), arguments[split + 1 :]
    try:
        if flags and arguments[0] in _WITHOUT_ENGINE_FLAGS:
            raise InputError(f"{arguments[0]} takes no engine flags after `--`")
        moesim.main(own, "moesim", standalone_mode=False, obj=flags, windows_expand_args=False)
    except InputError as error:
        # A command that was given in the wrong place, such as the model's, is quoted unread.
        print(f"error: {printable(without_secrets(str(error)))}", file=sys.stderr)
        return _BAD_INPUT
    except click.ClickException as error:
        shown = io.StringIO()
        error.show(shown)
        print(without_secrets(shown.getvalue()), end="", file=sys.stderr)
        if isinstance(error, click.NoSuchOption) and _LIKE_AN_ENGINES.match(error.option_name):
            print("An engine's own flags, such as -ngl, go after `--`.", file=sys.stderr)
        return _BAD_INPUT
    except click.Abort:
        return 130
    return 0


def main() -> None:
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
    sys.exit(status)
