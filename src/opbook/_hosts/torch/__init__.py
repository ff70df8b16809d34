"""PyTorch as a host."""
