"""The GPU backend. Only `driver` may be imported on a machine without CuPy."""
