"""Runs `np.*` code on arrays that hold formulas, from which a backend can generate kernels."""
