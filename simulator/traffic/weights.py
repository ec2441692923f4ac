"""The traffic of weights: who reads them, from where, and how often devices take turns."""

from typing import NamedTuple

import numpy as np

from simulator.inputs.job import Job
from simulator.inputs.model.ggml_types import Family
from simulator.inputs.model.model import Model
from simulator.inputs.model.tensors import Role
from simulator.memory.footprint import Footprint
from simulator.placement.assign import Placement
from simulator.placement.execution import UPLOAD_MIN_BATCH, attention_device, running_device
from simulator.traffic.routing import hit_rate, touched_share
from simulator.units import Floats, Ints, Quantity

_CACHED_BATCH = 32


class WeightTraffic(NamedTuple):
    work: list[dict[str, Quantity]]  # fields of Work, by device
    host_visits: float
    gpu_hops: float
    disk_bytes: float
    shares_misses: bool


def weight_traffic(
    job: Job,
    placement: Placement,
    footprint: Footprint,
    tokens: float,
    sequences: int,
    outputs: float,
) -> WeightTraffic:
    model, host = job.model, placement.host
    table, stored = model.table, placement.tensor_device
    touched = touched_share(model.n_experts, model.experts_used, tokens, sequences)
    read = np.where(table.is_expert, touched, model.activation_ratio)
    uses = model.activation_ratio * np.where(table.role == Role.OUTPUT, outputs, tokens)
    running = running_device(job, placement, tokens)
    is_unified = np.array([gpu.integrated for gpu in job.machine.gpus] + [False])

    # The share of each tensor that crosses the link, and that the CPU reads instead.
    sends_all = placement.prefetched or not job.engine.has("uploads_used_experts")
    crossing = (running != stored) * (np.ceil(read) if sends_all else read)
    on_cpu = np.zeros_like(read)
    route = running
    cache = footprint.buffers.cache
    if cache:
        home = placement.slot_device[table.slot]
        held = cache.residency[home]
        if tokens <= _CACHED_BATCH:
            misses = read * (1 - hit_rate(model.n_experts, model.experts_used, held))
            on_cpu = cache.serves * misses * placement.settings.moe_cache_cpu_share
            crossing = np.where(cache.serves, misses - on_cpu, crossing)
            running = np.where(cache.serves, home, running)
        else:
            crossing = crossing * (1 - held * cache.serves)
    if job.machine.backend == "metal":  # the GPU reads the host's buffers in place
        crossing = crossing * ~is_unified[running]

    kept = 1 - on_cpu / np.maximum(read, 1e-30)
    shares = np.eye(host + 1)[running].T * kept
    shares[host] += 1 - kept
    fixed = _fixed_columns(model)
    matrix_params = table.params * table.is_matrix
    by_family = fixed[: len(Family)] * matrix_params
    columns = np.vstack(
        [
            by_family * read,
            by_family * uses,
            table.n_bytes * read,
            matrix_params * read * table.is_expert,
            4
            * (table.row + table.width)
            * table.is_matrix
            * uses
            * np.where(table.is_expert, model.n_experts, 1),
            table.n_bytes * crossing / np.maximum(kept, 1e-30),
            (crossing > 0)
            * np.where(
                table.is_expert & (not sends_all),
                np.maximum(model.n_experts * crossing * (1 - crossing), 1),
                1,
            ),
            fixed[len(Family) :],
        ]
    )
    names = (
        "weight_bytes", "expert_weights", "activation_bytes", "link_bytes",
        "link_copies", "matrices", "expert_matrices", "vectors", "routers", "mixing_layers",
    )  # fmt: skip
    n = len(Family)
    work: list[dict[str, Quantity]] = [
        {
            "unpacked": tuple(row[:n]),
            "products": tuple(row[n : 2 * n]),
            **dict(zip(names, row[2 * n :], strict=True)),
        }
        for row in (shares @ columns.T).tolist()
    ]
    work[host] |= {"link_bytes": 0.0, "link_copies": 0.0}

    visits, hops = _turns(job, placement, route, tokens)
    from_ram = table.n_bytes * read * (stored == host)
    if cache and tokens <= _CACHED_BATCH:
        from_ram = np.where(cache.serves, table.n_bytes * (crossing + on_cpu), from_ram)
    residency = footprint.expert_residency
    one_token_hits = hit_rate(model.n_experts, model.experts_used, residency)
    # A large batch sweeps most experts, so what was read recently helps no more than chance.
    hits = one_token_hits if tokens < UPLOAD_MIN_BATCH else residency
    disk_bytes = from_ram @ np.where(table.is_expert, 1 - hits, 1 - footprint.dense_residency)
    return WeightTraffic(work, visits, hops, float(disk_bytes), bool(on_cpu.any()))


def _fixed_columns(model: Model) -> Floats:
    """For each tensor: its family, one-hot, and then which kind of kernel it is."""
    if "fixed columns" not in model.memo:
        table = model.table
        model.memo["fixed columns"] = np.array(
            [
                *(table.family == family for family in Family),
                table.is_matrix & ~table.is_expert,
                table.is_matrix & table.is_expert,
                ~table.is_matrix & (table.role != Role.LOOKUP),
                [name.endswith("ffn_gate_inp.weight") for name in table.names],
                [name.endswith("_fn.weight") or "_inject" in name for name in table.names],
            ],
            dtype=float,
        )
    columns: Floats = model.memo["fixed columns"]
    return columns


def _turns(job: Job, placement: Placement, running: Ints, tokens: float) -> tuple[float, float]:
    """Count the changes of device along the graph."""
    model, host = job.model, placement.host
    path = running[model.table.is_matrix]
    changes = path[1:] != path[:-1]
    with_host = (path[1:] == host) | (path[:-1] == host)
    visits = float((changes & with_host).sum()) / 2
    if not placement.gpus:
        return 0.0, 0.0
    attending, slots = attention_device(job, placement, tokens), placement.slot_device[:-1]
    for cache, blocks in model.caches.items():
        if cache.kind in ("indexer", "compressed"):
            continue
        on_cpu = attending[list(blocks)] == host
        visits += (on_cpu & (slots[list(blocks)] != host)).sum()  # -nkvo
        # A norm over 32 heads or more counts as a large batch, and goes to the GPU.
        norm = "ssm_norm.weight" if cache.kind == "recurrent" else "attn_q_norm.weight"
        heads = cache.heads or model.metadata.largest("ssm.time_step_rank")
        if (
            placement.settings.op_offload
            and heads >= UPLOAD_MIN_BATCH
            and norm in model.stems.get(blocks[0], ())
        ):
            visits += (on_cpu & (slots[list(blocks)] == host)).sum()
    return float(visits), float((changes & ~with_host).sum())
