"""What a draft gains."""

from dataclasses import dataclass, replace

from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.studies.stages import load, step_of


@dataclass(frozen=True)
class Speculation:
    """Each gain is the decode speed with the draft over that without."""

    gain: float
    gain_all_on_gpu: float | None  # where the extra experts of a draft cost far less


def speculation_of(loaded: Loaded, tok_s: float) -> Speculation:
    job = replace(loaded.job, settings=loaded.settings)
    gain = tok_s / _decode_tok_s(replace(job, draft=None))
    if not job.machine.gpus:
        return Speculation(gain, None)
    huge_cards = tuple(replace(gpu, vram_gib=1e5, free_mib=None) for gpu in job.machine.gpus)
    roomy = replace(job.machine, gpus=huge_cards)
    resident = replace(job, machine=roomy, settings=job.settings.all_on_gpus())
    return Speculation(gain, _decode_tok_s(resident) / _decode_tok_s(replace(resident, draft=None)))


def _decode_tok_s(job: Job) -> float:
    return float(step_of(load(job), "decode").tok_s)
