"""Route each request to its answer."""

import asyncio
import gzip
import mimetypes
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from simulator import __version__
from simulator.domain.progress import Progress
from simulator.domain.validation import check_version, explained
from simulator.engines.secrets import without_secrets
from simulator.presentation.web import filling, form, schema, uploads
from simulator.presentation.web.guard import Guard, is_loopback
from simulator.presentation.web.hosting import SETTINGS_VARIABLE, Hosting
from simulator.presentation.web.schema import RunRecord
from simulator.presentation.web.views import buy, compare, diagnose, recommend, run, tune
from simulator.presentation.web.work import Answer, Workshop, as_json
from simulator.readers.files import decode
from simulator.readers.model.load import load_model
from simulator.readers.runs.record import job_of
from simulator.studies.predict import predict_job

_QUOTED_LETTERS = 2000


def app_from_environment() -> FastAPI:
    """Each worker is a process of its own, and finds the options there."""
    return create_app(Hosting.model_validate_json(os.environ[SETTINGS_VARIABLE]))


def create_app(hosting: Hosting) -> FastAPI:
    names = {Path(file).name: file for file in hosting.files}
    models = {name: replace(load_model(file), location=name) for name, file in names.items()}
    is_private = is_loopback(hosting.host) and not hosting.names

    @asynccontextmanager
    async def starting(app: FastAPI) -> AsyncIterator[None]:
        # Detection runs the system's tools, so it happens once, and never at a visitor's word.
        loop = asyncio.get_running_loop()
        app.state.computer = (
            loop.run_in_executor(None, filling.this_computer) if is_private else None
        )
        yield

    app = FastAPI(
        title="moesim", version=__version__, docs_url=None, redoc_url=None, lifespan=starting
    )
    app.add_middleware(
        Guard, names=[*hosting.names, hosting.host], is_public=not is_loopback(hosting.host)
    )
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(HTTPException, _refused)
    _add_studies(app, Workshop(models, hosting.allow_hub))

    def is_owner(request: Request) -> bool:
        is_relayed = any(
            "forward" in name or name in ("via", "x-real-ip") for name in request.headers
        )
        return is_private and not is_relayed and is_loopback(getattr(request.client, "host", ""))

    @app.get("/api/catalogue")
    def catalogue(request: Request) -> Response:
        listed = form.catalogues()
        return as_json(
            listed | {"model": [*models, *listed["model"]], "has_computer": is_owner(request)}
        )

    @app.get("/api/computer")
    async def computer(request: Request) -> Response:
        if not is_owner(request):
            return as_json(
                {"error": "this computer is shown only on its own loopback address"}, 403
            )
        return as_json(await asyncio.shield(app.state.computer))

    @app.get("/plotly.min.js", include_in_schema=False)
    def plotly(request: Request) -> Response:
        script, packed, tag = _plotly()
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304)
        headers = {"etag": tag, "vary": "accept-encoding"}
        if "gzip" in request.headers.get("accept-encoding", ""):
            script, headers["content-encoding"] = packed, "gzip"
        return Response(script, headers=headers, media_type="text/javascript")

    mimetypes.add_type("text/javascript", ".js")  # Windows may have it down as plain text
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _add_studies(app: FastAPI, workshop: Workshop) -> None:
    @app.post("/api/predict")
    async def predict(record: RunRecord, request: Request) -> Response:
        """Answer a run record, as `batch` does."""
        whole = await request.json()

        def work() -> Answer:
            check_version(whole, "the record")
            return predict_job(job_of(record)).to_dict()

        return await run_in_threadpool(workshop.quickly, work, reworded=str)

    def quick(path: str, body: Any, work: Callable[[Any], Answer]) -> None:
        def route(asked: body) -> Response:
            return workshop.quickly(lambda: work(asked))

        app.post(f"/api/{path}", name=path)(route)

    def slow(path: str, body: Any, work: Callable[[Any, Progress], Answer]) -> None:
        async def route(asked: body) -> Response:
            return workshop.slowly(lambda progress: work(asked, progress))

        app.post(f"/api/{path}", name=path)(route)

    quick("form", schema.Form, form.read_back)
    slow("recommend", schema.Recommending, recommend.answer)
    quick("run", schema.Tuned, run.answer)
    quick("tune", schema.Tuning, tune.answer)
    slow("compare", schema.Pins, compare.answer)
    slow("buy", schema.Buying, buy.answer)
    slow("diagnose", schema.Measuring, diagnose.answer)
    quick("header", schema.Upload, filling.from_header)
    quick("config", schema.Dropped, filling.from_config)
    quick("trace", schema.Dropped, lambda file: {"trace_id": uploads.keep(file)})
    quick("text", schema.Dropped, lambda file: {"text": decode(file.content, file.name)})


@cache
def _plotly() -> tuple[bytes, bytes, str]:
    script = files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
    return script, gzip.compress(script, 1), f'"{len(script)}"'


def _invalid(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    where = [str(part) for part in first["loc"] if part not in ("body", "setup")]
    if first["type"] == "json_invalid":
        where = []
    if isinstance(first.get("input"), str):  # the message quotes its start
        first = first | {"input": without_secrets(first["input"][:_QUOTED_LETTERS])}
    message = explained(first | {"loc": where}, "" if where else "the request")
    return as_json({"error": message}, 422)


def _refused(request: Request, error: Any) -> Response:
    return as_json({"error": str(error.detail).lower()}, error.status_code)
