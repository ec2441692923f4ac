"""STOPGAP"""

from simulator.engines.llama_cpp.koboldcpp import KoboldCpp as KoboldCpp
