"""STOPGAP"""

from simulator.engines.devices import order_variables as order_variables
