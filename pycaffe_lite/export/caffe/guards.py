"""Makes a net that is right for only one size refuse the others, here and in any Caffe.

Caffe lets a user reshape any input. A Reshape that states one axis and copies the others moves no
value, and fails at any other size of that axis.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from pycaffe_lite.export.caffe.draft import Deployment
from pycaffe_lite.formats import caffe_pb2 as pb

_AXES = {0: "batch", -3: "depth", -2: "height", -1: "width"}


def guard_inputs(deployment: Deployment, axes: Mapping[str, Collection[int]]) -> None:
    """Fixes these axes of each input, by a Reshape for each."""
    layers = deployment.message.layer
    taken = {name for spec in layers for name in (spec.name, *spec.top)}
    inputs = [(place, spec) for place, spec in enumerate(layers) if spec.type == "Input"]
    for place, source in reversed(inputs):
        name, shape = source.top[0], source.input_param.shape[0].dim
        if not any(name in spec.bottom for spec in layers):
            continue
        guards, last = [], name
        for axis in sorted(axes.get(name, ())):
            noun = _AXES.get(axis and axis - len(shape), "size")
            top = f"{name}/only_for_{noun}_{shape[axis]}"
            while top in taken:
                top += "_"
            taken.add(top)
            guards.append(pb.LayerParameter(name=top, type="Reshape", bottom=[last], top=[top]))
            guards[-1].reshape_param.shape.dim.extend(n * (i == axis) for i, n in enumerate(shape))
            last = top
        for spec in layers[place + 1 :]:
            for names in (spec.bottom, spec.top):
                names[:] = [last if each == name else each for each in names]
        for guard in reversed(guards):
            layers.insert(place + 1, guard)
            deployment.blobs.insert(place + 1, ())
