"""vLLM's offloading: weights live in RAM and cross the link; the CPU computes nothing."""

from dataclasses import replace

import numpy as np

from simulator.inputs.job import Job
from simulator.inputs.model.tensors import Role
from simulator.placement.assign import Placement
from simulator.units import GIB, Mask

# The segments of vLLM's parameter names, which --cpu-offload-params matches whole.
_SEGMENTS = {
    Role.MIXER: {"self_attn", "linear_attn"},
    Role.ROUTER: {"mlp", "gate"},
    Role.EXPERT: {"mlp", "experts"},
    Role.SHARED_EXPERT: {"mlp", "shared_expert", "shared_experts"},
    Role.DENSE_FFN: {"mlp"},
}


def offloaded(job: Job, placement: Placement) -> Placement:
    settings, table, host = placement.settings, job.model.table, placement.host
    if not placement.gpus:
        return placement
    device = np.append(placement.slot_device, placement.gpus[0])[table.slot]
    eligible = (
        _named(job, settings.offload_params) & (table.slot >= 0) & (table.slot < job.model.n_blocks)
    )
    group = settings.offload_group_size
    prefetched = bool(group) and settings.offload_backend != "uva"
    if prefetched:
        streamed = eligible & (table.slot % group >= group - settings.offload_num_in_group)
    else:
        streamed = np.zeros_like(eligible)
        for gpu in placement.gpus:  # whole parameters until the budget is reached
            sizes = table.n_bytes * (eligible & (device == gpu))
            streamed |= (sizes > 0) & (sizes.cumsum() - sizes < settings.cpu_offload_gib * GIB)
    return replace(
        placement,
        tensor_device=np.where(streamed | placement.lazy, host, device),
        streamed=streamed,
        prefetched=prefetched,
        pipelined=False,
    )


def _named(job: Job, wanted: tuple[str, ...]) -> Mask:
    table = job.model.table

    def matches(name: str, role: int) -> bool:
        segments = _SEGMENTS.get(Role(role), set())
        if role == Role.EXPERT:
            segments = segments | {"w2_weight" if "down" in name else "w13_weight"}
        return not wanted or any(set(option.split(".")) <= segments for option in wanted)

    return np.array([matches(*tensor) for tensor in zip(table.names, table.role, strict=True)])
