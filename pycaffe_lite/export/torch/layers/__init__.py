"""For each kind of layer, a function that returns its expression. `site.py` has the rules."""

from pycaffe_lite.export.torch.layers import (  # noqa: F401
    elementwise,
    forks,
    normalization,
    products,
    rearranging,
    windows,
)
