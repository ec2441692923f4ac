"""Put a job together from a model, a machine, flags and options."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, TypedDict, Unpack

from simulator.domain.conversation import Conversation
from simulator.domain.corrections import Corrections
from simulator.domain.derived import mtp_head, with_experts_used
from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.names import suggestion
from simulator.domain.notes import Note
from simulator.domain.sandbox import current_sandbox
from simulator.domain.workload import Workload, chance_from_share
from simulator.engines import notes
from simulator.engines.base import Engine
from simulator.engines.hand_rules import idle_rule_warnings, read_rules
from simulator.engines.job import Job
from simulator.engines.limits import check_supported, inexpressible, runs_own_head
from simulator.engines.locations import local_name, on_hub
from simulator.engines.mlx.notes import OnlyForMlx
from simulator.engines.mlx.quantisations import is_own_label
from simulator.engines.parser import ParsedFlags, option_name, parse_flags
from simulator.engines.patterns import check_pattern
from simulator.engines.registry import find_engine
from simulator.engines.remotes import connected
from simulator.engines.rivals import engine_for
from simulator.engines.settings import Settings
from simulator.engines.values import BACKEND_OF_DEVICE, DEVICE_NAME
from simulator.errors import InputError
from simulator.readers.calibration import CalibrationLike, load_corrections
from simulator.readers.command_models import draft_named, model_named
from simulator.readers.files import PathLike
from simulator.readers.machine.completion import Seen, completed
from simulator.readers.model.catalogue import entry_of_tag
from simulator.readers.model.load import load_model
from simulator.readers.pasted.words import split_flags
from simulator.readers.routing import with_routing
from simulator.units import MIB

ModelLike: TypeAlias = Model | PathLike
Flags: TypeAlias = str | Sequence[str]
_TYPICAL_PROJECTOR_MIB = 1024
_DRAFTING = {"spec_type", "draft_model"}
_OF_WORKLOAD = {*Workload.model_fields, "reported_acceptance", "workload"}


class ExpertOptions(TypedDict, total=False):
    """How experts are chosen, and which single ones are in VRAM. A run record has these too."""

    routing: PathLike | None
    hot_experts: float | str | None
    expert_policy: str | None
    expert_miss: str | None
    prefetch: float | str | None


class Options(ExpertOptions, total=False):
    """Keyword arguments of the studies; `help(predict)` describes them."""

    place: str | Sequence[str] | None
    workload: str | Mapping[str, int | str] | None
    like: str | None
    engine: str | None
    build: str | int | None
    depth: int | str
    prompt: int | str
    parallel: int
    users: int | None
    calibration: CalibrationLike | None
    rig: str | None
    draft: ModelLike | None
    draft_tokens: int
    acceptance: float
    reported_acceptance: float
    cache_bits: float | None
    projector_mib: float | str
    reserve_mib: float | str


def make_job(
    model: ModelLike, machine: Machine, flags: Flags = "", **options: Unpack[Options]
) -> Job:
    check_names(options, Options.__annotations__)
    if not isinstance(machine, Machine):
        raise InputError("the machine must come from `machine(...)` or `load_machine(path)`")
    engine = find_engine(options.get("engine"), options.get("build"))
    loaded = model_for(engine, model, options.get("like"))
    if not options.get("engine"):
        engine = engine_for(loaded, machine, engine)
    return job_with_options(loaded, machine, engine, read_flags(flags, engine), options)


def check_names(options: Mapping[str, object], known: Mapping[str, object]) -> None:
    for name in options.keys() - known.keys():
        raise InputError(f"unknown option {name!r}.{suggestion(name, known, 1)}")


def model_for(
    engine: Engine, source: ModelLike, like: str | None = None, file_gib: float | None = None
) -> Model:
    """One of Ollama's tags stays the name that its command loads."""
    model = load_model(source, file_gib=file_gib, like=like)
    if engine.about.name == "ollama" and isinstance(source, str) and entry_of_tag(source):
        return replace(model, location=source)
    return model


def job_with_options(
    model: Model, machine: Machine, engine: Engine, parsed: ParsedFlags, options: Options
) -> Job:
    workload = {k: v for k, v in options.items() if k in _OF_WORKLOAD and v is not None}
    if "draft_tokens" in options:
        tokens = Settings.parse({"draft_tokens": options["draft_tokens"]}).draft_tokens
        parsed = replace(parsed, settings=parsed.settings.stating(draft_tokens=tokens))
    if not parsed.is_model_read:
        model = model_named(parsed, model, None) or model
    if engine.tool == "llama-bench" and parsed.settings.states("ctx"):
        warnings = [*parsed.warnings, notes.ContextInBench()]
        parsed = replace(parsed, settings=parsed.settings.without({"ctx"}), warnings=warnings)
    corrections = load_corrections(options.get("calibration"), options.get("rig"), machine)
    job = job_from_parts(
        model,
        machine,
        engine,
        parsed,
        workload,
        options,
        corrections,
    )
    is_named = options.get("engine") or options.get("build") or parsed.program
    return replace(job, is_engine_open=engine.about.is_reference and not is_named)


def read_flags(flags: Flags, engine: Engine) -> ParsedFlags:
    if not isinstance(flags, Iterable):
        raise InputError(f"the flags must be text or a list of words, not {flags!r}")
    words = split_flags(flags) if isinstance(flags, str) else [str(word) for word in flags]
    return parse_flags(words, engine)


def job_from_parts(
    model: Model,
    machine: Machine,
    engine: Engine,
    parsed: ParsedFlags,
    workload: Mapping[str, object],
    options: Options,
    corrections: Corrections | None = None,
    was_run: bool = False,
) -> Job:
    """Unless it was run, a job holds no setting that the engine's command could not give.

    Of the `options`, only the draft, the rules of `place` and those on experts are read here.
    """
    settings, assumptions, warnings = parsed.settings, list(parsed.notes), list(parsed.warnings)
    machine = _as_the_flags_show(machine, parsed, model, warnings)
    settings = _with_cards_in_sight(settings, machine, warnings)
    drafter = None
    if (draft := options.get("draft")) is not None:
        drafter = mtp_head(model) if str(draft).lower() == "mtp" else load_model(draft)
        settings = _asking_for(drafter, engine, settings)
    if not was_run:
        settings = _as_expressible(model, engine, settings, warnings)
    if drafter is None or not settings.spec_type:
        drafter = _draft(model, engine, settings, warnings)
    stated = _workload_values(workload, parsed, settings)
    if "projector_mib" not in stated:
        stated |= _projector(model, engine, parsed, settings, assumptions)

    if routing := options.get("routing"):
        model = with_routing(model, routing)
    model = engine.as_loaded(model, settings)
    if engine.takes.gguf and is_own_label(model.quant):
        warnings.append(OnlyForMlx(model.quant, engine.about.title))
    if experts_used := _experts_used(model, settings, warnings):
        model = with_experts_used(model, experts_used)
    if drafter and drafter.is_mtp_head:  # of the model as it is loaded
        drafter = mtp_head(model)
    check_supported(engine, model, settings)
    if drafter:
        check_supported(engine, drafter, settings)

    if len(machine.remotes) > len(settings.rpc):
        warnings.append(notes.UnusedRemotes(len(machine.remotes) - len(settings.rpc)))
    settings = settings.with_hot_options(options)
    if place := options.get("place"):
        rules = read_rules(place, model, connected(machine, len(settings.rpc)))
        settings = settings.stating(by_hand=rules)
        warnings += idle_rule_warnings(rules, model)
    for rule in settings.overrides:
        check_pattern(rule.pattern, model.table.names)
    if parsed.lists:
        warnings.append(notes.FirstValuesOnly(tuple(parsed.lists)))
    settings = engine.apply_defaults(settings)
    if settings.ctx_per_slot and settings.ctx is None:
        settings = settings.stating(ctx=settings.ctx_per_slot * settings.parallel)
    use = _workload_of(stated)
    job = Job(
        model=model,
        machine=machine,
        engine=engine,
        settings=settings,
        workload=use.model_copy(update={"users": None}),
        draft=drafter,
        corrections=corrections,
        assumptions=tuple(assumptions),
        warnings=tuple(warnings),
        other_flags=parsed.skipped,
        spelled=parsed.spelled,
        other_variables=parsed.other_variables,
        program=parsed.program,
        was_run=was_run,
    )
    return job.for_users(use.users) if use.users else job


def _workload_of(values: Mapping[str, object]) -> Workload:
    workload = Workload.parse({name: value for name, value in values.items() if name != "workload"})
    named = values.get("workload")
    return workload if named is None else workload.having(Conversation.read(named))


def _workload_values(
    options: Mapping[str, object], parsed: ParsedFlags, settings: Settings
) -> dict[str, object]:
    """Options win over llama-bench's test sizes."""
    from_bench = {"depth": parsed.extras.get("depth"), "prompt": parsed.extras.get("n_prompt")}
    stated = {k: v for k, v in from_bench.items() if v not in (None, "0")} | dict(options)
    if (reported := stated.pop("reported_acceptance", None)) is not None:
        if "acceptance" in stated:
            raise InputError("give the acceptance or the reported acceptance, not both")
        share = Workload.parse({"acceptance": reported}).acceptance
        stated["acceptance"] = chance_from_share(share, settings.draft_tokens)
    return stated


def _as_expressible(
    model: Model, engine: Engine, settings: Settings, warnings: list[Note]
) -> Settings:
    """Leave out the settings that the engine's command could not give."""
    lacking = inexpressible(engine, settings)
    if "draft-mtp" in settings.spec_type and not runs_own_head(engine, model, settings):
        lacking.add("spec_type")
    if not lacking:
        return settings
    if lacking & _DRAFTING:
        lacking |= _DRAFTING & settings.model_fields_set
    flags = tuple(_as_typed(name, settings) for name in sorted(lacking))
    warnings.append(notes.Inexpressible(engine.label, flags))
    # One option can depend on another, so what is left needs another look.
    return _as_expressible(model, engine, settings.without(lacking), warnings)


def _as_typed(setting: str, settings: Settings) -> str:
    if setting == "overrides":
        return ", ".join(dict.fromkeys(rule.flag for rule in settings.overrides))
    if setting == "spec_type":
        return f"--spec-type {','.join(settings.spec_type)}"
    return option_name(setting)


def _projector(
    model: Model, engine: Engine, parsed: ParsedFlags, settings: Settings, assumptions: list[Note]
) -> dict[str, float]:
    """Size the vision projector that --mmproj names, or that -hf fetches unasked."""
    if not settings.mmproj_offload:
        return {}
    if settings.mmproj:
        with suppress(OSError, ValueError):
            if not current_sandbox():
                return {"projector_mib": Path(settings.mmproj).stat().st_size / MIB}
        assumptions.append(notes.TypicalProjector(_TYPICAL_PROJECTOR_MIB))
        return {"projector_mib": _TYPICAL_PROJECTOR_MIB}
    is_fetched = model.location.startswith("hf://") and "--no-mmproj" not in parsed.skipped
    is_server = engine.about.is_reference and not engine.is_benchmark
    has_one = model.has_projector or "projector_mib" in model.metadata
    if not (has_one and is_fetched and is_server):
        return {}
    size = model.metadata.get("projector_mib") or _TYPICAL_PROJECTOR_MIB
    assumptions.append(notes.FetchedProjector(size))
    return {"projector_mib": size}


def _as_the_flags_show(
    machine: Machine, parsed: ParsedFlags, model: Model, warnings: list[Note]
) -> Machine:
    settings = parsed.settings
    devices = (*(settings.devices or ()), *(rule.device for rule in settings.overrides))
    kinds = (BACKEND_OF_DEVICE[m[1]] for m in map(DEVICE_NAME.fullmatch, devices) if m)
    os, backend = parsed.os, parsed.backend or next(kinds, None)
    if os is None and re.match(r"[A-Za-z]:[\\/]", model.location):  # a drive letter
        os = "windows"
    if os in (None, machine.os) and backend in (None, machine.backend):
        return machine
    machine, disagreements = completed(machine, Seen(os=os, backend=backend), was_run=False)
    warnings += disagreements
    return machine


def _with_cards_in_sight(settings: Settings, machine: Machine, warnings: list[Note]) -> Settings:
    """People describe the cards that a command uses, which need not be their first ones."""
    visible, count = settings.visible_devices or (), len(machine.gpus)
    if not count or max(visible, default=0) < count:
        return settings
    used = min(len(set(visible)), count)
    warnings.append(notes.CardsStandIn(max(visible), count, used))
    return settings.stating(visible_devices=tuple(range(used)))


def _experts_used(model: Model, settings: Settings, warnings: list[Note]) -> int | None:
    count = settings.experts_used
    for text in settings.override_kv:
        match = re.fullmatch(r"(.*)\.expert_used_count=int:(\d{1,9})", text)
        if match and match[1] == model.architecture and int(match[2]):
            count = int(match[2])
        elif "expert_used_count" in text:
            warnings.append(notes.IdleOverrideKv(text, model.architecture))
    return count


def _draft(model: Model, engine: Engine, settings: Settings, warnings: list[Note]) -> Model | None:
    kinds = [kind for kind in settings.spec_type if kind != "none"]
    others = [kind for kind in kinds if kind not in ("draft-mtp", "draft-simple")]
    if others:
        warnings.append(notes.NotModelled("--spec-type", ",".join(others)))
    name = settings.draft_model
    if "draft-mtp" in kinds or (not kinds and re.search(r"(^|[/\\])mtp-", name)):
        return mtp_head(model)
    if not name:
        return None
    if others and "draft-simple" not in kinds:
        warnings.append(notes.UnknownDrafter(name))
    elif not kinds and not engine.takes.draft_without_type:
        warnings.append(notes.DraftNeedsType())
    else:
        try:
            return draft_named(name)
        except InputError as error:
            warnings.append(notes.DraftLeftOut(str(error)))
    return None


def _asking_for(drafter: Model, engine: Engine, settings: Settings) -> Settings:
    """State the draft, so that printed flags ask for it."""
    others = [kind for kind in settings.spec_type if kind.startswith("ngram")]
    if drafter.is_mtp_head:
        return settings.stating(spec_type=(*others, "draft-mtp"))
    hub = on_hub(drafter)
    is_fetched = engine.takes.draft_from_hub and hub and not hub.file
    name = drafter.reference if is_fetched else local_name(drafter)
    return settings.stating(spec_type=(*others, "draft-simple"), draft_model=name)
