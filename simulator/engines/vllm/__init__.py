"""vLLM. Its offloaded weights live in RAM and cross the link; the CPU computes nothing."""
