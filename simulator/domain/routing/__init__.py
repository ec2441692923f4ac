"""Which experts the tokens choose. docs/routing.md has the method and its evidence."""

from simulator.domain.routing.analytical import Analytical, Locality
from simulator.domain.routing.base import Choice, Policy, Routing

__all__ = ["Analytical", "Choice", "Locality", "Policy", "Routing"]
