"""The devices: NumPy on the CPU, and CuPy, cuDNN and our kernels on a GPU."""
