"""Run a visitor's work within its limits: quick work in turn, slow work apart, with progress."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from starlette.responses import Response, StreamingResponse

from simulator.domain.model import Model
from simulator.domain.progress import Item, Progress
from simulator.domain.sandbox import Sandbox, during
from simulator.errors import InputError, TooMuchWorkError
from simulator.presentation.web.reading import MissingError
from simulator.presentation.wording.page import for_the_page

Answer: TypeAlias = Mapping[str, Any]
QUICK_SECONDS, SLOW_SECONDS, MOST_SEARCHES = 15, 60, 3
_BETWEEN_REPORTS = 0.1


def as_json(answer: Answer, status: int = 200) -> Response:
    return Response(json.dumps(answer, allow_nan=False), status, media_type="application/json")


class Workshop:
    def __init__(self, models: Mapping[str, Model], allows_hub: bool):
        self.models, self.allows_hub = models, allows_hub
        self._places = threading.BoundedSemaphore(MOST_SEARCHES)

    def _sandbox(self, seconds: float) -> Sandbox:
        return Sandbox(seconds, self.models, self.allows_hub)

    def quickly(
        self, work: Callable[[], Answer], reworded: Callable[[str], str] = for_the_page
    ) -> Response:
        return as_json(*_outcome(self._sandbox(QUICK_SECONDS), work, reworded))

    def slowly(self, work: Callable[[Progress], Answer]) -> Response:
        """Stream lines of JSON: any number with `progress`, and then the answer or its `error`."""
        if not self._places.acquire(blocking=False):
            return as_json({"error": "the server is busy with other searches; try again soon"}, 429)
        loop, sandbox = asyncio.get_running_loop(), self._sandbox(SLOW_SECONDS)
        lines: asyncio.Queue[Answer] = asyncio.Queue()

        def report(line: Answer) -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(lines.put_nowait, line)

        def progress(items: Sequence[Item], description: str, /) -> Iterator[Item]:
            last = 0.0
            for done, item in enumerate(items):
                if time.monotonic() - last > _BETWEEN_REPORTS:
                    report({"progress": done / len(items), "doing": description})
                    last = time.monotonic()
                yield item

        def run() -> None:
            try:
                answer, _ = _outcome(sandbox, lambda: work(progress))
            finally:
                self._places.release()
            report(answer)

        async def stream() -> AsyncIterator[str]:
            try:
                while "progress" in (line := await lines.get()):
                    yield json.dumps(line) + "\n"
                yield json.dumps(line) + "\n"
            finally:
                sandbox.seconds = 0  # which stops the work, if its visitor has left

        threading.Thread(target=run, daemon=True).start()
        return StreamingResponse(
            stream(), media_type="application/x-ndjson", headers={"x-accel-buffering": "no"}
        )


def _outcome(
    sandbox: Sandbox, work: Callable[[], Answer], reworded: Callable[[str], str] = for_the_page
) -> tuple[Answer, int]:
    try:
        with during(sandbox):
            return work(), 200
    except (InputError, TooMuchWorkError) as error:
        missing = {"missing": error.field} if isinstance(error, MissingError) else {}
        return {"error": reworded(str(error)), **missing}, 422
    except Exception:
        logging.getLogger("uvicorn.error").exception("A request failed")
        return {"error": "moesim failed on this input; the server's log has the details"}, 500
