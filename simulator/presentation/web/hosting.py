"""Start the server, and open the page."""

import os
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from simulator.domain.validation import Count, PositiveCount, Validated
from simulator.errors import InputError
from simulator.readers.files import PathLike, reason
from simulator.readers.model.load import load_model

SETTINGS_VARIABLE, USUAL_PORT = "MOESIM_HOSTING", 8642
_WAITS, _WAIT_SECONDS = 600, 0.1
_OF_A_DESKTOP = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


class Hosting(Validated):
    host: str = "127.0.0.1"
    port: Annotated[Count, Field(le=65535)] = USUAL_PORT
    workers: Annotated[PositiveCount, Field(le=64)] = 1
    files: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    allow_hub: bool = False


def serve(
    files: Sequence[PathLike] = (),
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    workers: int = 1,
    allow_host: Sequence[str] = (),
    allow_hub: bool = False,
    browser: bool = True,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve the web page until interrupted.

    Args:
        files: GGUF files or model specs to offer beside the catalogue.
        host: The address to listen on.
        port: 8642 by default, or a free one if that is taken. 0 is any free one.
        workers: Processes that answer requests.
        allow_host: Names under which visitors reach it.
        allow_hub: Whether visitors may name hf:// models, which the server then fetches.
        browser: Whether to open the page.
        announce: Is given the page's address, once it answers.
    """
    import uvicorn

    paths = [files] if isinstance(files, str | os.PathLike) else files
    names = [allow_host] if isinstance(allow_host, str) else allow_host
    stated = {"host": host, "port": port, "workers": workers, "allow_hub": allow_hub}
    hosting = Hosting.parse(stated | {"files": list(map(str, paths)), "names": names})
    for file in hosting.files:  # so that a bad one is refused here, and not in every worker
        load_model(file)
    port = _free_port(host, hosting.port, may_move=port is None)
    os.environ[SETTINGS_VARIABLE] = hosting.model_dump_json()
    threading.Thread(target=_when_up, args=(host, port, announce, browser), daemon=True).start()
    app = "simulator.presentation.web.app:app_from_environment"
    with suppress(KeyboardInterrupt):
        uvicorn.run(
            app,
            factory=True,
            host=host,
            port=port,
            workers=hosting.workers,
            log_level="warning",
            timeout_graceful_shutdown=2,
        )


def _free_port(host: str, port: int, may_move: bool) -> int:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as held:
            return int(held.getsockname()[1])
    except OSError as error:
        if may_move:
            return _free_port(host, 0, may_move=False)
        raise InputError(f"cannot listen on {host}, port {port}: {reason(error)}") from None


def _when_up(host: str, port: int, announce: Callable[[str], None], opens: bool) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    for _ in range(_WAITS):
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            break
        time.sleep(_WAIT_SECONDS)
    name = f"[{host}]" if ":" in host else host
    address = f"http://{name}:{port}/"
    announce(address)
    # Without a desktop, a text browser would take over the terminal.
    has_desktop = sys.platform != "linux" or any(name in os.environ for name in _OF_A_DESKTOP)
    if opens and has_desktop:
        webbrowser.open(address)
