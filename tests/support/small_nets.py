"""Builds a small net from a line for each layer."""

import numpy as np

from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.net import Net
from tests.support.layers import normal


def layer(kind: str, bottoms: str, tops: str, options: str = "", name: str | None = None) -> str:
    """A layer block, named after its first top. Blob names are separated by spaces."""
    fields = [f'name: "{name or (tops.split() or [kind])[0]}"', f'type: "{kind}"']
    fields += [f'bottom: "{bottom}"' for bottom in bottoms.split()]
    fields += [f'top: "{top}"' for top in tops.split()]
    return f"layer {{ {' '.join(fields)} {options} }}\n"


def small_net(*layers: str, force_backward: bool = True, **inputs) -> Net:
    """A TRAIN net whose inputs hold these arrays, and whose params are seeded by their shapes."""
    text = f"force_backward: {str(force_backward).lower()}\n"
    for name, values in inputs.items():
        dims = " ".join(f"dim: {size}" for size in np.shape(values))
        text += layer("Input", "", name, f"input_param {{ shape {{ {dims} }} }}")
    net = Net(text + "".join(layers), pb.TRAIN)
    for name, values in inputs.items():
        net.blobs[name].data[...] = values
    for blobs in net.params.values():
        for index, blob in enumerate(blobs):
            blob.data[...] = normal(*blob.shape, seed=index + 1) / 2
    return net


def run_both_ways(net: Net, **output_diffs) -> Net:
    """Forward, then backward from these diffs."""
    net.forward()
    for name, values in output_diffs.items():
        net.blobs[name].diff[...] = values
    net.backward()
    return net
