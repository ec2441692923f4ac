"""What the servers built on PyTorch share: checkpoints, cards, and a cache that fills them."""
