"""The random effects on log time, and which of them act on each component of a step.

A step takes the sum of its components' seconds, each times exp(its effects), times exp(noise).
Every effect, and the noise, follows Student's t about zero. docs/uncertainty.md explains them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from simulator.domain.model import Model
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.domain.workload import PHASES, Phase
from simulator.engines.loaded import Loaded
from simulator.fitting import features
from simulator.fitting.components import ON_A_CARD, PARTS, Component

Effect: TypeAlias = str  # "KIND: what it belongs to"
Spreads: TypeAlias = Mapping[str, float]  # the scale of each kind of effect

FREEDOM = 4  # heavy tails: one component can be several times slow, and one run can be wild
_ALL = tuple(PARTS)
_ACROSS_PHASES = ("link", "overhead", "overflow")  # as a calibration's factors are
_ROUGHER_PREFILL = 1.6  # the prior spreads below are decode's
_WELL_KNOWN_BACKENDS = ("cuda", "metal")

# An assumed input: the parts that it touches, and a prior spread.
_GUESSES = {
    "assumed CPU": (("host",), 0.12),
    "assumed RAM": (("host",), 0.12),
    "server's tuning": (("host",), 0.12),
    "assumed card": (ON_A_CARD, 0.12),
    "assumed link": (("link",), 0.2),
    "assumed drive": (("overflow",), 0.3),
    "assumed network": (("overhead",), 0.5),
}
_TOPICS = {
    "cpu": "assumed CPU",
    "ram_speed": "assumed RAM",
    "ram_channels": "assumed RAM",
    "gpu": "assumed card",
    "drive": "assumed drive",
    "network": "assumed network",
}
# These belong to the machine, whatever it runs. A calibration's factors are their sums.
_OF_THE_MACHINE = {
    "card": 0.12, "attention": 0.15, "host": 0.15, "link": 0.3, "overhead": 0.2, "overflow": 0.5,
    "host attention": 0.3,
    **{guess: spread for guess, (_, spread) in _GUESSES.items()},
}  # fmt: skip
_OF_THE_WORK = {
    "model on a host": 0.08, "type on a host": 0.08, "file on a host": 0.08,
    "model on a card": 0.08, "type on a card": 0.08, "file on a card": 0.08,
    "backend": 0.08, "rarer backend": 0.12, "assumed build": 0.05, "other engine": 0.15,
    "feature": 0.15, "unvalidated feature": 0.3, "noise": 0.06,
    # No shipped run informs these, so they stay as they are.
    "output layer": 0.2, "fixed cost": 0.5, "random weights": 0.03, "stand-in noise": 0.025,
}  # fmt: skip
_WHAT_IF = "a what-if"
# The parts that a feature changes. Any other changes them all.
_FEATURE_PARTS = {
    features.PAGING: ("overflow",),
    features.SOCKETS: ("host",),
    features.RPC: ("overhead",),
    features.CACHE_WIDTH: ("attention", "host"),
    features.EXPERT_CACHE: ("host", "link", "overhead"),
    _WHAT_IF: ("host", "link", "overhead"),
}


def _kind(name: str, phase: Phase) -> str:
    parts = _GUESSES[name][0] if name in _GUESSES else (name,)
    return name if parts[0] in _ACROSS_PHASES else f"{name} in {phase}"


PRIOR_SPREADS: Spreads = {
    _kind(name, phase): spread * (_ROUGHER_PREFILL if "prefill" in _kind(name, phase) else 1)
    for name, spread in (_OF_THE_MACHINE | _OF_THE_WORK).items()
    for phase in PHASES
    if phase == "decode" or name not in ("output layer", "fixed cost")
}
MACHINE_KINDS = {_kind(name, phase) for name in _OF_THE_MACHINE for phase in PHASES}


def kind_of(effect: Effect) -> str:
    return effect.partition(":")[0]


class Situation(NamedTuple):
    """All that decides which effects a step is subject to."""

    phase: Phase
    host: str
    cards: tuple[tuple[str, float], ...]  # each name, with its share of the weights in VRAM
    backend: str
    model: str
    quant: str
    main_type: str
    other_engine: str
    knows_build: bool
    guesses: frozenset[str]
    features: tuple[str, ...]
    is_stand_in: bool
    # A short stand-in has these two in other proportions than the whole model.
    block_share: float
    output_share: float  # of the bytes that its device reads in decode
    is_output_on_host: bool

    @property
    def noise(self) -> str:
        return _kind("stand-in noise" if self.is_stand_in else "noise", self.phase)


def situation_of(loaded: Loaded, phase: Phase, host: str) -> Situation:
    """`host` names the CPU that the effects off the cards belong to."""
    job, model = loaded.job, loaded.job.model
    is_sized = bool(model.stands_for or job.corrections)  # They tell nothing in any other case.
    output = _output_layer(loaded) if is_sized and phase == "decode" else (0.0, False)
    return Situation(
        phase,
        host,
        _cards(loaded),
        job.machine.backend,
        model.shapes_name,
        model.quant,
        _main_type(model),
        "" if job.engine.about.is_reference else job.engine.about.name,
        bool(job.engine.build.stated),
        _guesses(loaded),
        (*features.features_of(loaded), *([_WHAT_IF] if loaded.is_what_if else [])),
        bool(model.stands_for),
        1 / model.n_running_blocks if is_sized and phase == "decode" else 0.0,
        *output,
    )


def situation_for(loaded: Loaded, phase: Phase) -> Situation:
    """A host that the job's calibration is taken to describe goes by its name there."""
    machine, entry = loaded.job.machine, loaded.job.corrections
    host = entry.cpu if entry and entry.is_of_host(machine) else machine.cpu.name
    return situation_of(loaded, phase, host)


@cached
def effects_in(situation: Situation) -> dict[Component, dict[Effect, float]]:
    """Give each component's effects, with the portion of its time that each acts on."""
    cards = [name for name, _ in situation.cards]
    return {
        Component.of(part, situation.phase, card): {
            f"{_kind(name, situation.phase)}: {subject}": portion
            for name, subject, portion in _acting_on(part, card, situation)
            if portion
        }
        for part in PARTS
        for card in (cards if part in ON_A_CARD else [""])
    }


def _acting_on(part: str, card: str, s: Situation) -> Iterator[tuple[str, str, float]]:
    device = card or s.host
    yield part, device, 1
    if part == "host attention":  # It is slow whenever the host is, and can be slow by itself.
        yield from _acting_on("host", card, s)
        return
    for guess in sorted(s.guesses):
        if part in _GUESSES[guess][0]:
            yield guess, device, 1
    for feature in s.features:
        if part in _FEATURE_PARTS.get(feature, _ALL):
            yield "feature" if feature in features.VALIDATED else "unvalidated feature", feature, 1
    if s.other_engine:
        yield "other engine", s.other_engine, 1
    if s.is_stand_in:
        yield "random weights", s.model, 1
    if part not in (*ON_A_CARD, "host"):
        return

    where, file = "a card" if card else "a host", f"{s.model} {s.quant} on {device}"
    yield f"model on {where}", f"{s.model} on {device}", 1
    yield f"file on {where}", file, 1
    if not s.knows_build:
        yield "assumed build", device, 1
    if card:
        is_known = s.backend in _WELL_KNOWN_BACKENDS
        yield "backend" if is_known else "rarer backend", f"{s.backend} on {card}", 1
    if part != "attention":
        yield f"type on {where}", f"{s.main_type} on {device}", 1
        yield "fixed cost", device, s.block_share
        if s.is_output_on_host == (part == "host"):
            yield "output layer", file, s.output_share


def _guesses(loaded: Loaded) -> frozenset[str]:
    machine = loaded.job.machine
    guesses = {_TOPICS[topic] for topic in machine.assumed if topic in _TOPICS}
    if loaded.guesses_link:
        guesses.add("assumed link")
    if machine.cpu.kind == "server" and not machine.ram.measured_gbs:
        guesses.add("server's tuning")
    return frozenset(guesses)


def _cards(loaded: Loaded) -> tuple[tuple[str, float], ...]:
    machine = loaded.job.machine
    held = dict.fromkeys((gpu.name for gpu in machine.all_gpus), 1.0)
    if len(held) > 1:
        for number, gpu in enumerate(machine.all_gpus):
            held[gpu.name] += float(loaded.footprint.buffers.weights[number])
    return tuple((name, round(own / sum(held.values()), 2)) for name, own in held.items())


@cached
def _main_type(model: Model) -> str:
    """Name the ggml type that holds most of the blocks' bytes."""
    n_bytes: Counter[str] = Counter()
    for tensor in model.tensors:
        if tensor.name.startswith("blk."):
            n_bytes[tensor.type] += int(tensor.n_bytes)
    return n_bytes.most_common(1)[0][0]


def _output_layer(loaded: Loaded) -> tuple[float, bool]:
    layout, model = loaded.schedule.layout, loaded.job.model
    read, device = model.table.n_bytes * model.activation_ratio, layout.computed.tensors[-1]
    on_device = read[layout.computed.tensors == device].sum()
    share = float(read[model.table.role == Role.OUTPUT].sum() / max(on_device, 1))
    return round(min(share, 1), 2), device in layout.devices.hosts
