"""The routing that a user brings: `uniform`, `zipf:S`, counts or a trace."""

from simulator.readers.routing.sources import is_routing_file, with_routing, with_skew

__all__ = ["is_routing_file", "with_routing", "with_skew"]
