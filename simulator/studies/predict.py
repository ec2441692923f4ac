"""Does it fit, how fast is it, and what holds it back?"""

from typing import Unpack

from simulator.domain.machine import Machine
from simulator.engines.job import Job
from simulator.engines.scheduling import places_itself, schedule_of, settle
from simulator.engines.settings import Settings
from simulator.fitting.predictive import speed_range
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.help_text import with_options_help
from simulator.studies.prediction.record import Prediction, prediction_from
from simulator.studies.prediction.speed import moments_of, speed_of
from simulator.studies.stages import time_of, traffic_of, with_memory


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
            output, cache, all or /pattern/. WHERE is gpu, gpu1..., ram, stream, shared, nvme
            or the name of one of the machine's tiers.

    Returns:
        A `Prediction`: speeds in tok/s, and memory in MiB. A model that does not fit is an
        answer, with the outcome "oom".

    Raises:
        InputError: For input that cannot be used.
    """
    return predict_job(make_job(model, machine, flags, **options))


def predict_job(job: Job, settled: Settings | None = None) -> Prediction:
    """Go through the stages of docs/model.md. A plan brings settings that it has settled."""
    settings = settled or settle(job)  # Inputs: the engine chooses what the user left open.
    schedule = schedule_of(job, settings)  # Where each tensor is stored and computed.
    loaded = with_memory(job, settings, schedule)  # The bytes on each device.
    loaded.is_self_placed = not settled and places_itself(job)
    speeds = []
    for own, phase, depth in moments_of(loaded):
        traffic = traffic_of(own, phase, depth)  # Bytes and operations, by device and link.
        step = time_of(traffic, job)  # Seconds, with one term for each resource.
        low, high = speed_range(own, phase, step)  # The range that 80% of machines fall in.
        speeds.append(speed_of(own, step, depth, low, high))
    return prediction_from(loaded, speeds)
