"""The command serve starts the web page."""

import json
from typing import Any

import click

from simulator.presentation.cli import options
from simulator.presentation.web.hosting import serve


@click.command("serve")
@click.argument("files", nargs=-1)
@click.option("--port", type=int, metavar="N", help="8642, or a free one; 0 is any free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--workers", default=1, show_default=True, help="Processes that answer requests.")
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A name that visitors use; repeat it."
)
@click.option("--allow-hub", is_flag=True, help="Let visitors name hf:// models.")
@click.option("--browser/--no-browser", default=True, help="Open the page.")
@options.format_options
def serve_command(as_json: bool, markdown: bool, details: bool, **given: Any) -> None:
    """Start the web page. FILES are GGUF files or model specs to offer beside the catalogue."""

    def announce(address: str) -> None:
        line = f"moesim is at {f'<{address}>' if markdown else address} until you press Ctrl-C."
        print(json.dumps({"url": address}) if as_json else line, flush=True)

    serve(announce=announce, **given)
