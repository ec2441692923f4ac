"""Models: GGUF headers and the catalogue, reduced to tensors and cache layouts."""
