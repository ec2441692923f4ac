"""The routing that a user brings: `uniform`, `zipf:S`, counts or a trace."""

from simulator.readers.routing.sources import with_routing, with_skew

__all__ = ["with_routing", "with_skew"]
