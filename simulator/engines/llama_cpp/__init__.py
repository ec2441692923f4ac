"""llama.cpp, and the engines that are built on it or are modelled by its rules."""
