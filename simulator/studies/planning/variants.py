"""The ways to use a machine: which cards, in which order, on which backend, and how split."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from simulator.domain.backends import backends_of
from simulator.engines.devices import device_name, group_of
from simulator.engines.job import Job
from simulator.engines.limits import check_supported
from simulator.errors import RefusedError
from simulator.studies.planning import notes

_MOST_SUBSETS = 16
_MOST_KINDS = 4  # of card, for which each is tried as the first
_CHOOSE_DEVICES = ("devices", "visible_devices", "tensor_split", "main_gpu")


def variants(job: Job, skips_spares: bool = False) -> Iterator[Job]:
    """The job as it is comes first. `skips_spares` leaves no card idle that is like a used one."""
    for cards in _choices_of_cards(job, skips_spares):
        yield cards
        if _may_keep_to_one_socket(cards):
            yield cards.stating(numa="isolate", threads=job.machine.cpu.cores)


def _may_keep_to_one_socket(job: Job) -> bool:
    if job.machine.cpu.sockets == 1 or job.settings.states("numa", "threads"):
        return False
    return job.engine.takes.patterns and job.engine.has_option_for("numa", job.settings)


def _choices_of_cards(job: Job, skips_spares: bool) -> Iterator[Job]:
    yield job
    engine, stated, machine = job.engine, job.settings, job.machine
    if not engine.takes.patterns or not engine.has_option_for("devices", stated):
        return
    everything = group_of(machine, stated)
    names_devices = any(rule.device != "CPU" for rule in stated.overrides)
    if stated.states(*_CHOOSE_DEVICES) or names_devices or stated.split_mode == "none":
        yield from _cut(job, everything)
        return
    for group in _groups(job, everything, skips_spares):
        for backend in _backends(job, group):
            own = _on(job, group, backend, is_usual=group == everything)
            if own is not job:
                yield own
            yield from _cut(own, group)
    needs_gpu = stated.states("split_mode", "moe_cache_mib", "rpc") or stated.hot_experts
    if everything and job.may_set_layers and not needs_gpu:
        yield job.stating(devices=(), n_gpu_layers=0)


def _groups(job: Job, everything: tuple[int, ...], skips_spares: bool) -> list[tuple[int, ...]]:
    """Cards that are alike are taken in their order. Each kind is tried as the first."""
    cards = job.machine.all_gpus

    def kind(device: int) -> object:
        is_card = device < len(cards)
        is_local = job.machine.devices.is_local_gpu(device)
        return (cards[device].name, cards[device].slot, is_local) if is_card else device

    pool = [*everything, *(n for n in range(len(job.machine.gpus)) if n not in everything)]
    alike = defaultdict(list)
    for device in pool:
        alike[kind(device)].append(device)
    choices = []  # for each kind, the ways to take some of its cards
    for own in alike.values():
        counts = (0, len(own)) if skips_spares else range(len(own) + 1)
        choices.append([own[:count] for count in counts])
    if math.prod(map(len, choices)) <= _MOST_SUBSETS:
        kept = [list(itertools.chain(*chosen)) for chosen in itertools.product(*choices)]
    else:  # leave out the slowest, one by one
        fastest = sorted(pool, key=lambda d: -cards[d].bandwidth_gbs if d < len(cards) else 0)
        kept = [fastest[:count] for count in range(1, len(pool) + 1)]

    groups = [everything]
    for chosen in sorted(kept, key=len, reverse=True):
        subset = tuple(device for device in pool if device in chosen)
        groups.append(subset)
        firsts = {kind(device): device for device in reversed(subset)}
        for lead in firsts.values():
            if job.machine.devices.is_local_gpu(lead) and len(alike) <= _MOST_KINDS:
                groups.append((lead, *(device for device in subset if device != lead)))
    return [group for group in dict.fromkeys(groups) if group or not everything]


def _backends(job: Job, group: Sequence[int]) -> list[str]:
    machine = job.machine
    cards = [machine.gpus[device] for device in group if device < len(machine.gpus)]
    if "backend" not in machine.assumed or not cards or machine.remotes:
        return [machine.backend]
    offered = [backends_of(card, machine.os) for card in cards]
    shared = [backend for backend in offered[0] if all(backend in other for other in offered)]
    if "cuda" in shared:
        return ["cuda"]
    return shared or [machine.backend]


def _on(job: Job, group: Sequence[int], backend: str, is_usual: bool) -> Job:
    """The devices' names also tell the backend."""
    machine = job.machine
    if backend != machine.backend:
        machine = machine.assuming("backend", notes.FastestBackend(backend))
        job = replace(job, machine=replace(machine, backend=backend))
    elif is_usual:
        return job
    return job.stating(devices=tuple(device_name(job.machine, job.settings, d) for d in group))


def _cut(job: Job, group: Sequence[int]) -> Iterator[Job]:
    """Yield the job with tensor parallelism over these cards, where the engine would take that."""
    engine, stated = job.engine, job.settings
    is_offered = engine.takes.tensor_split_in_plans
    is_open = not stated.states("split_mode", "tensor_split") and stated.flash_attn != "off"
    is_local = all(job.machine.devices.is_local_gpu(device) for device in group)
    is_in_order = list(group) == sorted(group)  # another order would only repeat it
    if not (is_offered and is_open and is_local and is_in_order and len(group) > 1):
        return
    cut = job.stating(split_mode=engine.takes.tensor_split_mode)
    try:
        check_supported(engine, job.model, cut.settings)
        if job.draft:
            check_supported(engine, job.draft, cut.settings)
    except RefusedError:
        return
    yield cut
