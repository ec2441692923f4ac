"""STOPGAP"""

from simulator.engines.patterns import override_warnings as override_warnings
