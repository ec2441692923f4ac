"""STOPGAP"""

from simulator.engines.builds import Build as Build
