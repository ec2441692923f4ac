"""What a prediction relies on beside its placement, and which of that the runs do not check."""

from simulator.engines.loaded import Loaded

SPECULATION, PAGING, EXPERT_CACHE = "speculative decoding", "paging", "the expert cache"
SOCKETS, TENSOR_PARALLELISM, RPC = "several sockets", "tensor parallelism", "RPC"
UNIFIED_WITH_CARD, CACHE_WIDTH = "unified memory with a card", "a custom cache width"
SCORED = (SPECULATION, PAGING, EXPERT_CACHE, SOCKETS, TENSOR_PARALLELISM, RPC)
# A test holds these to the scores: enough sources, a small median error, and a short interval.
# Several sockets pass in decode, but are held back: on two rigs their prefill is four times off.
VALIDATED = (SPECULATION, PAGING)
LEAST_SOURCES, MOST_MEDIAN, MOST_INTERVAL_END = 5, 0.30, 0.50
_MEASURED_TIERS = ("gpu", "ram")


def features_of(loaded: Loaded) -> list[str]:
    job, footprint, gpus = loaded.job, loaded.footprint, loaded.job.machine.all_gpus
    layout = loaded.schedule.layout
    features = {
        job.engine.about.title: not job.engine.about.is_validated,
        TENSOR_PARALLELISM: layout.cut is not None and len(layout.group) > 1,
        RPC: bool(job.machine.remotes),
        **{
            f"the tier {rule.tier}": rule.tier not in _MEASURED_TIERS
            for rule in loaded.settings.by_hand
        },
        SPECULATION: job.draft is not None,
        PAGING: min(footprint.expert_residency, footprint.dense_residency) < 1,
        SOCKETS: _spans_sockets(loaded),
        EXPERT_CACHE: _is_cache(loaded),
        CACHE_WIDTH: job.workload.cache_bits is not None,
        UNIFIED_WITH_CARD: len(gpus) > 1 and len({gpus[gpu].integrated for gpu in loaded.gpus}) > 1,
    }
    return [name for name, is_used in features.items() if is_used]


def _is_cache(loaded: Loaded) -> bool:
    """Experts that are picked blindly bring no doubt about a hit rate."""
    hot = loaded.schedule.hot
    return hot is not None and not hot.is_idle and hot.policy is not None


def _spans_sockets(loaded: Loaded) -> bool:
    machine, footprint = loaded.job.machine, loaded.footprint
    if machine.cpu.sockets == 1 or not loaded.uses_host:
        return False
    host = machine.devices.host
    fits_one_socket = footprint.total[host] <= footprint.capacity[host] / machine.cpu.sockets
    return not (loaded.schedule.runtime.uses_one_socket and fits_one_socket)


def unvalidated(loaded: Loaded) -> list[str]:
    return [feature for feature in features_of(loaded) if feature not in VALIDATED]
