"""Write down all that a command should not leave to chance."""

from dataclasses import replace

from simulator.engines.scheduling import with_hot_flags
from simulator.studies.planning.candidate import Candidate, Fit
from simulator.studies.server_limits import limits_for_ram
from simulator.studies.stages import load_settled


def written_down(found: Candidate) -> Candidate:
    found = _with_hot_flags(with_split_stated(found))
    return found if found.fit is Fit.FAILS else _with_server_limits(found)


def with_split_stated(found: Candidate) -> Candidate:
    """Without -ts, the split would follow what is free at launch."""
    job, settings, layout = found.loaded.job, found.settings, found.loaded.schedule.layout
    is_open = len(layout.group) > 1 and not settings.tensor_split and not settings.splits_tensors
    is_dealt = (layout.home != layout.devices.host).any()
    if is_open and is_dealt and job.engine.takes.split and job.engine.takes.patterns:
        return found.stating(tensor_split=job.engine.usual_split(job, layout))
    return found


def _with_hot_flags(found: Candidate) -> Candidate:
    if not found.settings.hot_experts:
        return found
    job = found.loaded.job
    spelled = replace(found, loaded=load_settled(job, with_hot_flags(job, found.settings)))
    return spelled if spelled.fit >= found.fit else found


def _with_server_limits(found: Candidate) -> Candidate:
    limits = limits_for_ram(found.loaded, kept=found.asked)
    if not limits:
        return found
    found = found.stating(**limits)
    # Without a prompt cache, idle slots keep their checkpoints too, so those need a second look.
    limits = limits_for_ram(found.loaded, kept=found.asked)
    if not limits:
        return found
    return found.stating(**limits | {"cache_ram_mib": found.settings.cache_ram_mib})
