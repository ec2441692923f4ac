"""The page sends these records. Values are text as typed, so the readers explain any fault."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Base64Bytes, ConfigDict, Field, model_validator

from simulator.domain.corrections import Corrections
from simulator.domain.validation import Count, Validated
from simulator.engines.secrets import without_secrets
from simulator.readers.runs.record import Setup

Short = Annotated[str, Field(max_length=200)]
# Text that may have been pasted with a key in it.
Name = Annotated[Short, AfterValidator(without_secrets)]
FreeText = Annotated[str, Field(max_length=5000), AfterValidator(without_secrets)]
Slider = Literal["placement", "ctx", "depth", "ram_mts"]
MOST_CARD_FIELDS, MOST_PINS, MOST_MODELS = 8, 8, 3
_RECORD, _COMMAND, _SPEC = 10_000, 20_000, 100_000  # letters


class Body(Validated):
    model_config = ConfigDict(defer_build=False)  # FastAPI needs the schema at once


class RunRecord(Setup):
    model_config = ConfigDict(defer_build=False)

    @model_validator(mode="after")
    def _short_enough(self) -> Self:
        texts = self.model_dump(exclude={"source": True, "command": True, "model": {"spec"}})
        is_too_long = len(str(texts)) > _RECORD or len(self.command) > _COMMAND
        if is_too_long or len(self.model.spec) > _SPEC:
            raise ValueError(
                f"this server takes {_RECORD:,} letters of a record, with a command of "
                f"{_COMMAND:,} or a spec of {_SPEC:,} beside them"
            )
        return self


class PageSetup(Body):
    model: Name = ""
    quant: Short = ""
    file: FreeText = ""  # the visitor's own path or address, which commands name and nothing opens
    spec: Annotated[str, Field(max_length=_SPEC)] = ""  # of an uploaded header, in place of a name
    gpu: Annotated[tuple[Short, ...], Field(max_length=MOST_CARD_FIELDS)] = ()
    cpu: Short = ""
    ram: Short = ""
    os: Short = ""
    backend: Short = ""
    pcie: Short = ""
    figures: Short = ""  # as --set takes them, with spaces between
    engine: Short = ""
    build: Short = ""
    flags: FreeText = ""
    workload: Short = ""
    depth: Short = ""
    prompt: Short = ""
    draft: Name = ""
    calibration: Corrections | None = None
    shell: Literal["", "posix", "powershell", "cmd"] = ""

    def without(self, *names: str) -> Self:
        return self.model_copy(update={n: PageSetup.model_fields[n].default for n in names})


class Asking(Body):
    setup: PageSetup


class Texts(Body):
    texts: Annotated[list[FreeText], Field(max_length=5 * (MOST_PINS + 1))]


class Tuning(Asking):
    moved: Slider | None = None
    value: Count = 0
    curve: Slider | None = None  # to draw; the sliders' positions come with it


class Pasting(Asking):
    command: Annotated[str, Field(max_length=_COMMAND), AfterValidator(without_secrets)]
    entry: Short = ""


class Pins(Body):
    pins: Annotated[list[PageSetup], Field(min_length=1, max_length=MOST_PINS)]


class Buying(Asking):
    budget: Short = ""
    currency: Short = ""
    scope: Literal["upgrade", "both", "nothing"] = "upgrade"
    others: Annotated[list[Name], Field(max_length=MOST_MODELS - 1)] = Field(default_factory=list)
    prices: Annotated[dict[Short, Short], Field(max_length=60)] = Field(default_factory=dict)


class Measuring(Asking):
    text: Annotated[str, Field(max_length=1_000_000)] = ""
    tg: Short = ""
    pp: Short = ""


class Dropped(Body):
    content: Base64Bytes


class UploadedShard(Body):
    header: Base64Bytes
    file_bytes: Annotated[int, Field(ge=0, le=2**50)]


class Upload(Body):
    name: Short
    shards: Annotated[list[UploadedShard], Field(min_length=1, max_length=200)]
