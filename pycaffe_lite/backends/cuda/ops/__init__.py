"""Lowers ops to cuDNN and our kernels. Needs no GPU until the steps run."""
