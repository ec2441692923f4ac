"""Find what a prediction had to assume."""

from collections.abc import Iterator

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.engines.loaded import Loaded
from simulator.physics.memory.buffers import lazy_bytes
from simulator.physics.memory.capacity import desktop_mib, ram_reserve_bytes
from simulator.studies.prediction import notes
from simulator.units import GIB

_OF_A_REMOTE = ("os", "backend", "gpu", "gpu_size", "gpu_share")  # what its GPUs depend on


def assumptions_of(loaded: Loaded) -> list[Note]:
    job = loaded.job
    build, workload = job.engine.build, job.workload
    found = [
        notes.EngineUsed(job.engine.label, build.number if build.stated else None),
        notes.Lengths(workload.depth, workload.prompt),
        *job.model.assumptions,
        *job.assumptions,
    ]
    for topic, note in job.machine.assumed.items():
        if topic != "drive" or loaded.kind == "overflowing":
            found.append(note)
    found.append(notes.RamKept(ram_reserve_bytes(job.machine) / GIB))
    if workload.conversation:
        found.append(notes.WorkloadUsed(workload.conversation))
    if workload.users and workload.users > 1:
        found.append(notes.BusyUsers())
    found += _about_remotes(job.machine)
    found += _about_the_load(loaded)
    if job.draft:
        found.append(notes.Drafting(loaded.settings.draft_tokens, workload.acceptance))
        found += job.draft.assumptions
    if job.corrections:
        models = job.corrections.models
        is_of_other_model = bool(models) and job.model.shapes_name not in models
        found.append(notes.CalibrationUsed(job.corrections.runs, is_of_other_model))
    return found


def _about_remotes(machine: Machine) -> Iterator[Note]:
    if "remote" not in machine.assumed:
        for number, remote in enumerate(machine.remotes, 1):
            for topic, note in remote.assumed.items():
                if topic in _OF_A_REMOTE or (topic != "drive" and not remote.gpus):
                    yield notes.OfRemote(number, note)
    if machine.remotes and machine.network:
        yield notes.RoundTrip(machine.network.latency_us)


def _about_the_load(loaded: Loaded) -> Iterator[Note]:
    job, machine, context = loaded.job, loaded.job.machine, loaded.schedule.context
    if not job.settings.states("ctx"):
        yield notes.EnginesContext(context.n_ctx)
    if context.sequences > job.workload.parallel:
        yield notes.IdleSequences(context.sequences, job.workload.parallel)
    if loaded.uses_host and not loaded.settings.threads:
        yield notes.Threads(loaded.schedule.runtime.threads[0])
    cards = [machine.gpus[gpu] for gpu in loaded.gpus if machine.devices.is_local_gpu(gpu)]
    if cards and not cards[0].integrated:
        if cards[0].free_mib is None and cards[0].desktop_mib is None:
            yield notes.DesktopVram(desktop_mib(machine, machine.gpus[0], True))
        if (loaded.uses_host or len(loaded.gpus) > 1) and cards[0].link_is_unknown:
            yield notes.FirstLink(machine.pcie_of(cards[0]))
    hot, routing = loaded.schedule.hot, job.model.routing
    has_cache = hot is not None and hot.policy is not None and any(hot.shares)
    if (has_cache or loaded.footprint.expert_residency < 1) and not routing.is_own:
        yield routing.note
    if on_disk := lazy_bytes(loaded.schedule.layout):
        yield notes.TableOnDisk(on_disk / GIB)
