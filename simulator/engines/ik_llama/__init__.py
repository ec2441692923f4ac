"""ik_llama.cpp, a fork of llama.cpp."""
