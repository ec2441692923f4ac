"""The page sends these records. They hold only what the user gave, as text, and nothing derived."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Base64Bytes, ConfigDict, Field, model_validator

from simulator.domain.validation import Count, Validated
from simulator.engines.secrets import without_secrets
from simulator.readers.runs.record import Setup
from simulator.units import MIB

MOST_PINS, MOST_PRICES, MOST_LOG_BYTES, MOST_TRACE_BYTES = 8, 60, 2 * MIB, 16 * MIB
_RECORD, _COMMAND, _SPEC = 10_000, 20_000, 100_000  # letters

Short = Annotated[str, Field(max_length=200), AfterValidator(str.strip)]
Path = Annotated[str, Field(max_length=2000), AfterValidator(str.strip)]
Document = Annotated[str, Field(max_length=_SPEC)]
Slider = Literal["placement", "hot", "ctx", "depth", "ram_mts"]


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
    """An empty text was not given."""

    # The machine
    gpu: Short = ""  # any cards, or a unified-memory machine
    memory: Short = ""  # of such a machine, which has no `cpu` or `ram` to choose
    cpu: Short = ""
    ram: Short = ""
    os: Short = ""
    backend: Short = ""
    pcie: Short = ""
    figures: Short = ""  # as --set takes them, with spaces between
    calibration: Document = ""  # one machine's entry, in JSON
    # The model
    model: Path = ""
    quant: Short = ""
    file: Path = ""  # the visitor's own path or address, which commands name and nothing opens
    spec: Document = ""  # of a GGUF header, whose file `model` then names
    config: Document = ""  # or of a config.json
    # Its use
    workload: Short = ""
    users: Short = ""
    context: Short = ""
    cache: Short = ""
    depth: Short = ""
    prompt: Short = ""
    # The engine
    engine: Short = ""
    build: Short = ""
    draft: Path = ""
    flags: Annotated[str, Field(max_length=_COMMAND)] = ""  # or a whole command, or a script
    entry: Short = ""  # of several commands in that
    own: Short = ""  # if set, the flags are run as they are; otherwise a plan is made around them
    shell: Literal["", "posix", "powershell", "cmd"] = ""

    def only(self, *names: str) -> "PageSetup":
        return PageSetup.model_construct(**{name: getattr(self, name) for name in names})

    def without(self, *names: str) -> Self:
        return self.model_copy(update=dict.fromkeys(names, ""))

    def changed(self, **values: str) -> Self:
        return self.model_copy(update=values)

    def cleaned(self) -> Self:
        """Take out any key or password, whichever field it was pasted into."""
        texts = {name: text for name, text in self if text and isinstance(text, str)}
        return self.changed(**{name: without_secrets(text) for name, text in texts.items()})


class Tuned(Body):
    """A setup, and what the sliders change in it."""

    setup: PageSetup
    moves: dict[Slider, Count] = Field(default_factory=dict)
    hot: Short = ""  # if set, VRAM holds single experts in place of whole blocks
    trace: Short = ""  # the name of a file of routing for those
    trace_id: Short = ""  # under which it was sent


class Tuning(Tuned):
    curve: Slider | None = None  # to draw


class Pins(Body):
    pins: Annotated[list[Tuned], Field(max_length=MOST_PINS)] = Field(default_factory=list)


class Recommending(Body):
    setup: PageSetup
    task: Short = ""
    least: Short = ""


class Buying(Recommending):
    budget: Short = ""
    currency: Short = ""
    scope: Literal["", "upgrades", "new"] = ""
    rate: Short = ""
    kwh_price: Short = ""
    hours_a_day: Short = ""
    years: Short = ""
    sell_gpu: Short = ""  # for each card
    sell_machine: Short = ""
    second: Path = ""  # another model
    prices: Annotated[dict[Short, Short], Field(max_length=MOST_PRICES)] = Field(
        default_factory=dict
    )


class Speeds(Body):
    tg: Short = ""
    pp: Short = ""


class Measuring(Tuned, Speeds):
    log: Annotated[str, Field(max_length=MOST_LOG_BYTES)] = ""


class Form(Buying, Speeds):
    """All that can be typed, to be read back."""

    is_pasted: bool = False  # the flags are new, so their model and program fill the form
    has_model: bool = True  # the view on show asks for one


class Dropped(Body):
    name: Short
    content: Base64Bytes


class UploadedShard(Body):
    header: Base64Bytes
    file_bytes: Annotated[int, Field(ge=0, le=2**50)]


class Upload(Body):
    name: Short
    shards: Annotated[list[UploadedShard], Field(min_length=1, max_length=200)]
