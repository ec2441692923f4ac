"""Turn a description into a Machine."""

from dataclasses import replace
from typing import Any

from simulator.domain.backends import backends_of, can_run, usual_backend
from simulator.domain.machine import MAX_GPUS, MAX_REMOTES, Cpu, Drive, Gpu, Machine, Ram, Tier
from simulator.errors import InputError
from simulator.readers.machine import catalogue, notes
from simulator.readers.machine.cards import settle_cards
from simulator.readers.machine.chips import (
    Chip,
    check_is_one,
    settle_integrated,
    settle_unified,
    unified_host,
    version_meant,
    with_named_memory,
)
from simulator.readers.machine.cluster import read_network, read_remote
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.draft import Draft
from simulator.readers.machine.host import settle_host
from simulator.readers.machine.nvlink import checked_nvlink

_TYPICAL_DRIVE = "NVMe PCIe 4.0"


def assemble(stated: MachineDescription, strict: bool = True) -> Machine:
    """Without `strict`, an unknown CPU or drive gets a typical stand-in instead of an error."""
    draft = Draft(with_named_memory(stated), strict)
    cards, chip = settle_cards(draft)
    if len(cards) > MAX_GPUS:
        raise InputError(f"{len(cards)} GPUs is over the limit of {MAX_GPUS}")
    gpus, cpu, ram = _with_host(draft, cards, chip)
    os = _system(draft, cpu)
    backend, gpus = _backend(draft, gpus, os)
    remotes = _remotes(stated.remote, strict)
    network = None if stated.network is None else read_network(stated.network)
    machine = Machine(
        name=stated.name,
        gpus=tuple(gpus),
        cpu=cpu,
        ram=ram,
        drive=_drive(draft),
        os=os,
        backend=backend,
        assumed=draft.assumed,
        warnings=tuple(dict.fromkeys(draft.warnings)),
        remotes=remotes,
        network=network,
        tiers=tuple(Tier(**tier.model_dump()) for tier in stated.tier),
    )
    return checked_nvlink(draft, machine)


def _with_host(draft: Draft, cards: list[Gpu], chip: Chip | None) -> tuple[list[Gpu], Cpu, Ram]:
    if chip is None:
        name = draft.stated.cpu.like or draft.stated.cpu.name
        is_unlisted = name and not catalogue.cpu_named(name)
        if is_unlisted and (row := catalogue.unified_named(name)):
            check_is_one(row, name, draft.stated.cpu.sockets)
            row = version_meant(draft, name, row)
            return cards, *unified_host(draft, row)  # It was named as a CPU, so its GPU is idle.
        return cards, *settle_host(draft, cards)
    if chip.found.table == "unified":
        gpu, cpu, ram = settle_unified(draft, chip)
    else:
        gpu, cpu, ram = settle_integrated(draft, chip, cards)
    return [*cards, gpu], cpu, ram


def _system(draft: Draft, cpu: Cpu) -> str:
    if draft.stated.os:
        return draft.stated.os
    os = "macos" if cpu.vendor == "Apple" else "linux"
    draft.assumed["os"] = notes.SystemAssumed(os)
    return os


def _backend(draft: Draft, gpus: list[Gpu], os: str) -> tuple[str, list[Gpu]]:
    """Settle the backend, and keep the GPUs that a build for it would find."""
    backend = draft.stated.backend or usual_backend(gpus, os)
    if gpus and not draft.stated.backend:
        draft.assumed["backend"] = notes.BackendAssumed(backend)
    if not gpus or backend == "cpu":
        return "cpu", []
    # An unlisted card may be any maker's.
    foreign = [gpu for gpu in gpus if gpu.has_known_maker and not can_run(backend, gpu, os)]
    if len(foreign) == len(gpus):
        raise InputError(
            f"the {backend} backend cannot run the {gpus[0].name} on {os}; "
            f"use {' or '.join(backends_of(gpus[0], os))}"
        )
    unseen = [gpu for gpu in foreign if not gpu.integrated]
    if unseen:
        draft.warnings.append(notes.CardLeftOut(backend, unseen[0].name))
    gpus = [gpu for gpu in gpus if gpu not in unseen]
    lacking = [gpu for gpu in gpus if gpu.vendor == "AMD" and backend not in backends_of(gpu, os)]
    if backend == "rocm" and lacking:
        draft.warnings.append(notes.RocmUnofficial(lacking[0].name))
    return backend, gpus


def _drive(draft: Draft) -> Drive:
    drives, stated = catalogue.index("drives"), draft.stated.drive.counted()
    count = stated.count or 1
    if stated.read_gbs:
        return Drive(stated.name or "drive", stated.read_gbs, count)
    if stated.name and (draft.strict or drives.get(stated.name)):
        row = drives.find(stated.name, "Or state its read_gbs. Write several like '4x NVMe'")
    else:
        row = drives.entries[_TYPICAL_DRIVE]
        draft.assumed["drive"] = notes.DriveAssumed(row["name"], float(row["read_gbs"]))
    return Drive(row["name"], float(row["read_gbs"]), count)


def _remotes(stated: Any, strict: bool) -> tuple[Machine, ...]:
    remotes: list[Machine] = []
    listed = stated if isinstance(stated, list | tuple) else [stated]
    for number, remote in enumerate(listed, 1):
        try:
            if isinstance(remote, Machine):
                remotes.append(replace(remote, remotes=(), network=None, tiers=()))
            else:
                described, count = read_remote(remote)
                remotes += [assemble(described, strict)] * count
        except InputError as error:
            raise InputError(f"remote {number}: {error}") from None
        if len(remotes) > MAX_REMOTES:
            raise InputError(f"there are more remote computers than the limit of {MAX_REMOTES}")
    return tuple(remotes)
