"""The changes of device along the graph."""

from simulator.domain.memo import memoised
from simulator.domain.schedule import Layout
from simulator.physics.traffic.records import Crossings


@memoised
def crossings_of(layout: Layout, in_bulk: bool) -> Crossings:
    model, host = layout.model, layout.devices.host
    if not layout.group:
        return Crossings()
    running = layout.running(in_bulk)
    path = running.tensors[model.table.is_matrix]
    changes = path[1:] != path[:-1]
    with_host = (path[1:] == host) | (path[:-1] == host)
    visits = float((changes & with_host).sum()) / 2
    for cache, blocks in model.caches.items():
        if cache.kind in ("indexer", "compressed"):
            continue
        on_cpu, home = running.caches[list(blocks)] == host, layout.home[list(blocks)]
        visits += (on_cpu & (home != host)).sum()
        # A norm over enough heads counts as a large batch, and goes to the GPU.
        norm = "ssm_norm.weight" if cache.kind == "recurrent" else "attn_q_norm.weight"
        heads = cache.heads or model.metadata.largest("ssm.time_step_rank")
        if layout.is_bulk(heads) and norm in model.stems.get(blocks[0], ()):
            visits += (on_cpu & (home == host)).sum()
    return Crossings(float(visits), float((changes & ~with_host).sum()))
