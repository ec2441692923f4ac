"""Does it fit, how fast is it, and what holds it back?"""

from typing import Unpack

from simulator.domain.machine import Machine
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.fitting.ranges import speed_range
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.help_text import with_options_help
from simulator.studies.prediction.record import Prediction, prediction_from
from simulator.studies.prediction.speed import moments_of, speed_of
from simulator.studies.stages import load, time_of, traffic_of


@with_options_help
def predict(
    model: ModelLike, machine: Machine, flags: Flags = "", **options: Unpack[Options]
) -> Prediction:
    """Does it fit, how fast is it, and what holds it back?

    Args:
        model: A name such as "gpt-oss-120b:Q4_K_M", a GGUF path, or a result of `load_model`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own, such as "-ngl 99 -ncmoe 24 -c 4096". It chooses what they omit.
        place: Rules WHAT[:BLOCKS]=WHERE, such as ["experts:0-11=nvme", "cache=ram"]. The first
            that matches wins. WHAT is experts, shared_experts, ffn, attention, embeddings,
            output, cache, all or /pattern/. WHERE is gpu, gpu1..., ram, stream, shared or nvme.

    Returns:
        A `Prediction`: speeds in tok/s, and memory in MiB. A model that does not fit is an
        answer, with the outcome "oom".

    Raises:
        InputError: For input that cannot be used.
    """
    return predict_job(make_job(model, machine, flags, **options))


def predict_job(job: Job) -> Prediction:
    return prediction_of(load(job))


def prediction_of(loaded: Loaded) -> Prediction:
    speeds = []
    for own, phase, depth in moments_of(loaded):
        traffic = traffic_of(own, phase, depth)
        step = time_of(traffic, own.job)
        low, high = speed_range(own, phase, step)
        speeds.append(speed_of(step, depth, low, high))
    return prediction_from(loaded, speeds)
