"""What the page sends. Values are text as it was typed, so the readers explain any fault."""

from typing import Annotated, Literal

from pydantic import Base64Bytes, ConfigDict, Field

from simulator.domain.corrections import Corrections
from simulator.domain.validation import Count, Validated
from simulator.readers.runs.record import Setup

Short = Annotated[str, Field(max_length=200)]
Slider = Literal["placement", "ctx", "depth", "ram_mts"]
MOST_CARD_FIELDS, MOST_PINS, MOST_MODELS = 8, 8, 3


class Body(Validated):
    model_config = ConfigDict(defer_build=False)  # FastAPI needs the schema at once


class RunRecord(Setup):
    model_config = ConfigDict(defer_build=False)


class PageSetup(Body):
    model: Short = ""
    quant: Short = ""
    spec: Annotated[str, Field(max_length=100_000)] = (
        ""  # of an uploaded header, in place of a name
    )
    gpu: Annotated[tuple[Short, ...], Field(max_length=MOST_CARD_FIELDS)] = ()
    cpu: Short = ""
    ram: Short = ""
    os: Short = ""
    backend: Short = ""
    pcie: Short = ""
    figures: Short = ""  # as --set takes them, with spaces between
    engine: Short = ""
    build: Short = ""
    flags: Annotated[str, Field(max_length=5000)] = ""
    workload: Short = ""
    depth: Short = ""
    prompt: Short = ""
    draft: Short = ""
    calibration: Corrections | None = None
    shell: Literal["", "posix", "powershell", "cmd"] = ""


class Asking(Body):
    setup: PageSetup


class Tuning(Asking):
    moved: Slider | None = None
    value: Count = 0
    curve: Slider | None = None  # to draw; the sliders' positions come with it


class Pasting(Asking):
    command: Annotated[str, Field(max_length=20_000)]
    entry: Short = ""


class Pins(Body):
    pins: Annotated[list[PageSetup], Field(min_length=1, max_length=MOST_PINS)]


class Buying(Asking):
    budget: Short = ""
    currency: Short = ""
    scope: Literal["upgrade", "both", "nothing"] = "upgrade"
    others: Annotated[list[Short], Field(max_length=MOST_MODELS - 1)] = Field(default_factory=list)
    prices: Annotated[dict[Short, Short], Field(max_length=60)] = Field(default_factory=dict)


class Measuring(Asking):
    text: Annotated[str, Field(max_length=1_000_000)] = ""
    tg: Short = ""
    pp: Short = ""


class UploadedShard(Body):
    header: Base64Bytes
    file_bytes: Annotated[int, Field(ge=0, le=2**50)]


class Upload(Body):
    name: Short
    shards: Annotated[list[UploadedShard], Field(min_length=1, max_length=200)]
