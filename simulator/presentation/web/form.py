"""Read the form back: what each field was taken for, what is wrong, and which choices work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from simulator.domain.backends import backends_of
from simulator.domain.conversation import PRESETS, Conversation
from simulator.domain.machine import Machine, tallied, times
from simulator.domain.model import Model
from simulator.domain.quantities import number
from simulator.domain.validation import checked_speed
from simulator.engines.mlx.engine import Mlx, runs_on
from simulator.engines.registry import engines
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.presentation.blocks import figure
from simulator.presentation.reports.users import people
from simulator.presentation.web import reading
from simulator.presentation.web.filling import from_command
from simulator.presentation.web.reading import MACHINE_FIELDS, MODEL_FIELDS
from simulator.presentation.web.schema import Form, PageSetup
from simulator.presentation.web.views import buy
from simulator.presentation.wording import sentence
from simulator.presentation.wording.buying import money
from simulator.presentation.wording.page import for_the_page
from simulator.readers.machine import catalogue
from simulator.readers.model.catalogue import model_names
from simulator.readers.model.load import load_model
from simulator.readers.model.recipes import RECIPES
from simulator.readers.model.releases import hub_files_of
from simulator.readers.pasted.command import entry_names
from simulator.readers.pasted.notes import LoadedWithOthers
from simulator.readers.prices import item_key, without_currency
from simulator.readers.starter_prices import CURRENCY
from simulator.studies.buying.owning import Running
from simulator.studies.buying.upgrades import every_item
from simulator.studies.stages import load
from simulator.units import GIB

_RAM_GIB = (16, 32, 48, 64, 96, 128, 192, 256, 512)
_SYSTEMS = {"linux": "Linux", "windows": "Windows", "wsl": "WSL", "macos": "macOS"}
# A later one can depend on those before it.
_SERVERS_FORMATS = ["BF16", "FP8", "INT4", "NVFP4", "MXFP4"]
_OF_THE_JOB = ("build", "workload", "users", "context", "cache", "depth", "prompt", "draft")
# These stand in while there is none, so that the other fields can be read.
_ANY_MACHINE, _ANY_MODEL = {"gpu": "RTX 3090"}, {"model": "gpt-oss-20b"}


@cache
def catalogues() -> dict[str, list[str]]:
    """List what the fields suggest, whatever else is in the form."""

    def names(*tables: str) -> list[str]:
        return [row["name"] for table in tables for row in catalogue.rows(table)]

    kinds = catalogue.memory_kinds()
    speeds = [
        f"{kind}-{mts}" for kind in ("DDR5", "DDR4") for mts in kinds[kind]["sold_mts"].split("|")
    ]
    ram = [f"{gib}GB {speed}" for gib in _RAM_GIB for speed in speeds]
    return {
        "model": model_names(),
        "quant": list(RECIPES),
        "gpu": names("gpus", "unified", "integrated", "more_gpus"),
        "cpu": names("cpus"),
        "ram": ram,
        "workload": list(PRESETS),
        "context": ["8k", "16k", "32k", "64k", "128k"],
        "currency": ["USD", "EUR", "GBP", "CAD", "AUD"],
        "item": list(dict.fromkeys([*names("hosts"), *every_item(None, builds=True), *ram])),
    }


class Reading:
    def __init__(self) -> None:
        self.echoes: dict[str, dict[str, Any]] = {}  # by field
        self.choices: dict[str, Any] = {}  # by field: suggestions, or the label of each value
        self.good = PageSetup()  # the fields that have been read without an error

    def say(self, field: str, text: str, warnings: list[str] = []) -> None:  # noqa: B006
        self.echoes.setdefault(field, {"text": text, "warnings": list(map(for_the_page, warnings))})

    @contextmanager
    def blaming(self, field: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.echoes[field] = {"error": for_the_page(str(error))}

    def take(self, setup: PageSetup, check: Callable[[PageSetup], object], *fields: str) -> None:
        """Add the fields to those that are good. If that fails, the first one is at fault."""
        given = {name: text for name in fields if (text := getattr(setup, name))}
        if given:
            with self.blaming(fields[0]):
                check(self.good.changed(**given))
                self.good = self.good.changed(**given)


def read_back(form: Form) -> dict[str, Any]:
    """`changes` are for the page to make: secrets are taken out, and a command fills fields."""
    setup, read = form.setup.cleaned(), Reading()
    if form.is_pasted:
        with suppress(InputError):  # It is met again below.
            setup = setup.changed(**from_command(setup))
    changes = {name: text for name, text in setup if text != getattr(form.setup, name)}
    for name, text in form:
        if isinstance(text, str) and without_secrets(text) != text:
            changes[name] = without_secrets(text)
    form = form.model_copy(update={k: v for k, v in changes.items() if k in Form.model_fields})
    if not form.has_model:
        setup = setup.without(*MODEL_FIELDS, "flags", "draft", "cache")

    idle = _read_machine(read, setup)
    if setup.model:  # These two choose a model.
        idle |= {"task", "least"}
    idle |= _read_money(read, form, reading.machine_if_any(read.good))
    _read_model(read, setup)
    _read_job(read, setup)
    _read_numbers(read, form)
    return {"changes": changes, "echoes": read.echoes, "choices": read.choices, "idle": [*idle]}


def _read_machine(read: Reading, setup: PageSetup) -> set[str]:
    for name in MACHINE_FIELDS:
        read.take(setup, reading.machine_if_any, name)
    read.take(setup, reading.calibration_in, "calibration")
    machine, box = reading.machine_if_any(read.good), reading.box_named(read.good.gpu)
    read.choices["os"] = {"": "Linux"} | {name: _SYSTEMS[name] for name in ("windows", "wsl")}
    if machine is None:
        return {"memory", "backend", "pcie"}
    for name, text in _machine_in_words(machine, is_box=box is not None).items():
        read.say(name, text)
    if box and (row := catalogue.unified_named(box.cpu.name)):
        sizes = {f"{gib}GB": f"{gib} GB" for gib in row["memory_options_gib"].split("|")}
        read.choices["memory"] = {"": f"not given: {box.ram.size_gib:g} GB"} | sizes
    usable = [set(backends_of(gpu, machine.os)) for gpu in machine.gpus]
    backends = sorted(set.intersection(*usable)) if usable else []
    read.choices["backend"] = {"": "the fastest"} | {name: name for name in backends}
    if calibration := reading.calibration_in(read.good):
        is_on = reading.corrections_for(read.good, machine)
        other = f"Not in use: it was made for {' or '.join(calibration.machines)}."
        read.say("calibration", "In use: speeds are calibrated on your runs." if is_on else other)
    return reading.idle_fields(read.good)


def _machine_in_words(machine: Machine, is_box: bool) -> dict[str, str]:
    ram, cpu = machine.ram, machine.cpu
    cards = tallied([gpu.name for gpu in machine.gpus])
    vram = sum(gpu.vram_gib for gpu in machine.gpus if not gpu.integrated)
    size = f"{ram.size_gib:g} GiB" if ram.size_gib else "Any amount"
    gpu = " + ".join(cards) or "No GPU"
    if vram:
        gpu += f", {vram:g} GiB of VRAM"
    if is_box:
        gpu += f", {size} of unified memory"
    speed = f"{ram.type}-{ram.mts:g}"
    if "ram_speed" in machine.assumed:
        speed += " (assumed)"
    return {
        "gpu": gpu,
        "cpu": f"{times(cpu.sockets, cpu.name)}, {cpu.cores * cpu.sockets} cores",
        "ram": f"{size} of {speed}, {ram.channels:g} ch",
    }


def _read_model(read: Reading, setup: PageSetup) -> None:
    read.take(setup, reading.engine_of, "engine")
    if not setup.model:
        return
    read.take(setup, reading.model_of, "model", "spec", "config")
    if read.good.model:
        read.take(setup, reading.model_of, "quant", "file")
        model = reading.model_of(read.good)
        read.say("model", _model_in_words(model), [sentence(note) for note in model.cautions])
        read.say("quant", f"{model.quant}, {figure(model.file_bytes / GIB)} GiB")
        read.choices["quant"] = _quants_for(model, read.good)


def _quants_for(model: Model, setup: PageSetup) -> list[str]:
    """The published files come first."""
    engine, machine = reading.engine_of(setup), reading.machine_if_any(setup)
    of_mlx = list(Mlx().takes.quants) if machine and runs_on(machine) else []
    if not engine.takes.gguf:
        return of_mlx or _SERVERS_FORMATS
    published = [file.label for file in hub_files_of(model.name).values()]
    return list(dict.fromkeys([*published, *RECIPES, *([] if setup.engine else of_mlx)]))


def _model_in_words(model: Model) -> str:
    total, active = (f"{params / 1e9:,.1f}B" for params in (model.params, model.active_params))
    return f"{model.name}: {total}, " + (f"{active} active" if model.n_experts else "dense")


def _read_job(read: Reading, setup: PageSetup) -> None:
    has_both = bool(read.good.model and reading.machine_if_any(read.good))
    if not reading.machine_if_any(read.good):
        read.good = read.good.changed(**_ANY_MACHINE)
    if not read.good.model:
        read.good = read.good.changed(**_ANY_MODEL)
    read.choices["engine"] = _engines_for(read.good.only(*MACHINE_FIELDS, *MODEL_FIELDS))
    with read.blaming("engine"):
        reading.job_of(read.good)
    if "engine" in read.echoes:  # Nothing else can be judged for it.
        return
    for name in _OF_THE_JOB:
        read.take(setup, reading.job_of, name)
    read.take(setup, reading.job_of, "flags", "entry", "own")

    good = read.good
    with read.blaming("engine"):
        job = reading.job_of(good)
        for name in ("depth", "prompt"):
            if getattr(good, name):
                read.say(name, f"{getattr(job.workload, name):,} tokens")
        if job.workload.users:
            read.say("users", people(job.workload.users))
        if good.context:
            read.say("context", f"{reading.settings_in_fields(good)['ctx']:,} tokens")
        if good.draft and job.draft and has_both:
            read.say("draft", job.draft.label)
    if good.workload:
        read.say("workload", _workload_in_words(Conversation.read(good.workload)))
    if good.flags:
        with read.blaming("flags"):
            _read_flags(read, good, has_both)


def _engines_for(setup: PageSetup) -> dict[str, str]:
    """Offer the programs that would start with this model on this machine."""
    default, *others = engines().values()
    offered = {"": default.about.title}
    if runs_on(reading.machine_of(setup)):
        offered = {"": "the fastest", default.label: default.about.title}
    for engine in others:
        with suppress(InputError):
            load(reading.job_of(setup.changed(engine=engine.about.name)))
            offered[engine.about.name] = engine.about.title
    return offered


def _workload_in_words(talk: Conversation) -> str:
    return (
        f"{talk.opening:,} tokens, then {talk.turns} turns that each read {talk.prompt:,} "
        f"and write {talk.reply:,}"
    )


def _read_flags(read: Reading, setup: PageSetup, can_run: bool) -> None:
    notes = reading.pasted_in(setup).flags.warnings
    warnings = [sentence(note) for note in notes if not isinstance(note, LoadedWithOthers)]
    text = "" if setup.own else "Their placement, batch sizes and threads are chosen afresh."
    if setup.own and can_run:
        text = f"It runs with: {reading.flags_in_force(load(reading.job_of(setup)))}"
    read.say("flags", text, warnings)
    with suppress(InputError):  # Bare flags have no entries.
        if len(names := entry_names(setup.flags)) > 1:
            first = reading.pasted_in(setup.without("entry")).entry
            read.choices["entry"] = {"" if name == first else name: name for name in names}


def _read_numbers(read: Reading, form: Form) -> None:
    for name in ("least", "tg", "pp"):
        if text := getattr(form, name):
            with read.blaming(name):
                read.say(name, f"{checked_speed(text):,g} tok/s")
    if form.second:
        with read.blaming("second"):
            read.say("second", load_model(form.second).label)


def _read_money(read: Reading, form: Form, machine: Machine | None) -> set[str]:
    currency = CURRENCY
    with read.blaming("currency"):
        currency = buy.currency_of(form)
        read.say("currency", currency)
    amounts = {name: getattr(form, name) for name in ("budget", "sell_gpu", "sell_machine")}
    for name, text in amounts.items():
        with read.blaming(name):
            read.say(name, text and money(buy.price_in(text, currency), currency))
    for item, text in form.prices.items():
        with read.blaming(f"price:{item}"):
            name = item_key(item)
            price = money(buy.price_in(text, currency), currency) if text else "no price yet"
            read.say(f"price:{item}", price if name == item else f"{name}: {price}")
    units = {"kwh_price": f"{currency} a kWh", "hours_a_day": "hours", "years": "years"}
    for name, unit in units.items():
        if text := getattr(form, name):
            with read.blaming(name):
                read.say(name, f"{getattr(Running.parse({name: text}), name):,g} {unit}")
    if form.rate:
        with read.blaming("rate"):
            read.say("rate", f"$1 is {number(without_currency(form.rate)):,g} {currency}")
    return buy.idle_terms(form, machine, currency)
