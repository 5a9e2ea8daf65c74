"""Writes a graph's layers as the source of a `torch.nn.Module`. It never imports PyTorch."""
