"""llama.cpp, whose rules the other engines start from."""
