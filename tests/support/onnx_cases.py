"""Small ONNX models for the importer: written by hand, and drawn from a seed."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """`g.Conv(g.x, weights, pads=...)` adds a node. What is not a name becomes an initializer."""

    def __init__(self, *shape, opset=18, seed=0):
        self.x, self.shape, self.opset = "x", shape, opset
        self.nodes, self.stored, self.rng = [], [], np.random.default_rng(seed)

    def __getattr__(self, kind):
        def add(*inputs, count=1, **attributes):
            outputs = [f"t{len(self.nodes)}_{i}" for i in range(count)]
            names = [x if isinstance(x, str) else self.store(x) for x in inputs]
            self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
            return outputs if count > 1 else outputs[0]

        return add

    def store(self, values):
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        self.stored.append(numpy_helper.from_array(values, f"c{len(self.stored)}"))
        return self.stored[-1].name

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def model(self, *outputs):
        """By default its output is the last node's."""
        ends = [onnx.ValueInfoProto(name=name) for name in outputs or self.nodes[-1].output]
        start = helper.make_tensor_value_info(self.x, TensorProto.FLOAT, self.shape)
        graph = helper.make_graph(self.nodes, "net", [start], ends, self.stored)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def save(self, path, *outputs):
        path.write_bytes(self.model(*outputs).SerializeToString())
        return path


def run_onnx(path, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)
    results = session.run(None, {session.get_inputs()[0].name: x})
    return {end.name: result for end, result in zip(session.get_outputs(), results)}


def _sizes(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def _pooling(rng, rank):
    g, kernel = Graph(2, 3, *_sizes(rng, 5, 9, rank), opset=19), _sizes(rng, 1, 4, rank)
    pads = [int(rng.integers(size)) for size in kernel * 2]
    settings = {"kernel_shape": kernel, "strides": _sizes(rng, 1, 3, rank), "pads": pads}
    settings["ceil_mode"] = int(rng.integers(2))
    if rng.integers(2):
        g.MaxPool(g.x, **settings)
    else:
        g.AveragePool(g.x, count_include_pad=int(rng.integers(2)), **settings)
    return g


def _convolution(rng, rank):
    g, group = Graph(2, 4, *_sizes(rng, 7, 9, rank)), int(rng.choice([1, 2, 4]))
    kernel, strides = _sizes(rng, 1, 3, rank), _sizes(rng, 1, 3, rank)
    settings = {"pads": _sizes(rng, 0, 2, 2 * rank), "dilations": _sizes(rng, 1, 2, rank)}
    if not rng.integers(4):
        settings = {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    settings |= {"group": group, "strides": strides}
    if rng.integers(2):
        g.Conv(g.x, g.normal(8, 4 // group, *kernel), g.normal(8), **settings)
    else:
        if "pads" in settings:
            settings["output_padding"] = [int(rng.integers(step)) for step in strides]
        else:
            kernel = list(map(max, kernel, strides))
        g.ConvTranspose(g.x, g.normal(4, 2, *kernel), g.normal(2 * group), **settings)
    return g


def _resizing(rng, rank):
    g = Graph(2, 3, *_sizes(rng, 1, 7, rank))
    mode = str(rng.choice(["nearest", "linear", "cubic"][: 2 + (rank == 2)]))
    ways = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    settings = {"mode": mode, "coordinate_transformation_mode": str(rng.choice(ways))}
    if rng.integers(2):
        g.Resize(g.x, "", [1, 1, *rng.choice([1, 1.5, 2, 2, 3], rank)], **settings)
    else:
        g.Resize(g.x, "", "", [2, 3, *_sizes(rng, 2, 12, rank)], **settings)
    return g


def _padding(rng, rank):
    g, mode = (
        Graph(2, 4, *_sizes(rng, 5, 7, rank)),
        str(rng.choice(["constant", "edge", "reflect"])),
    )
    starts, ends = ([0, *_sizes(rng, -(mode == "constant"), 3, rank + 1)] for _ in range(2))
    g.Pad(g.x, starts + ends, float(rng.choice([0, -2.5])), mode=mode)
    return g


def _slicing(rng, rank):
    g, count = Graph(2, *_sizes(rng, 6, 9, rank + 1)), rank + 1
    steps = rng.choice([1, 1, 2, 3, -1, -2], count)
    ends = np.array([_sizes(rng, 0, 2, count), _sizes(rng, 4, 12, count)])
    starts, stops = np.where(steps > 0, ends, ends[::-1])
    g.Slice(g.x, starts, stops, np.arange(1, count + 1), steps)
    return g


def _transposing(rng, rank):
    g = Graph(*_sizes(rng, 1, 4, rank + 2))
    g.Transpose(g.x, perm=rng.permutation(rank + 2).tolist())
    return g


def _broadcasting(rng, rank):
    g = Graph(*_sizes(rng, 1, 3, rank + 2))

    def operand():
        axes = np.flatnonzero(rng.integers(2, size=rank + 2))
        kind = str(rng.choice(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"]))
        return getattr(g, kind)(g.x, axes) if len(axes) else g.x

    shape = [size if rng.integers(2) else 1 for size in g.shape][rng.integers(rank + 3) :]
    pair = [g.Exp(operand()), g.Sigmoid(operand()) if rng.integers(2) else np.exp(g.normal(*shape))]
    kind = str(rng.choice(["Add", "Sub", "Mul", "Div", "Max", "Min"]))
    getattr(g, kind)(*pair[:: rng.choice([1, -1])])
    return g


DRAWN = _pooling, _convolution, _resizing, _padding, _slicing, _transposing, _broadcasting


def drawn(kind, seed):
    rng = np.random.default_rng([DRAWN.index(kind), seed])
    return kind(rng, int(rng.choice([1, 2, 2, 2, 3])))


def _shuffle(g):
    """As the older exporter writes it, with sizes that are worked out from the blob's."""
    size = g.Slice(g.Shape(g.x), [2], [4])
    groups = g.Reshape(g.x, g.Concat([0, 2, -1], size, axis=0))
    g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), g.Shape(g.x))


def _unit_rows(g):
    norms = g.Clip(g.ReduceL2(rows := g.Flatten(g.x), [1]), 1e-12)
    g.Div(rows, g.Expand(norms, g.Shape(rows)))


def _branch(g):
    def branch(kind):
        node = helper.make_node(kind, [g.x], [kind])
        return helper.make_graph([node], kind, [], [onnx.ValueInfoProto(name=kind)])

    is_map = g.Equal(g.Size(g.Shape(g.x)), 4)
    g.If(is_map, then_branch=branch("Tanh"), else_branch=branch("Sin"))


#: Each is given a graph whose input is (2, 4, 6, 8).
WRITTEN = {
    **{
        kind: lambda g, kind=kind: getattr(g, kind)(g.x)
        for kind in [
            *("Abs", "Celu", "Dropout", "Elu", "Exp", "GlobalAveragePool", "GlobalMaxPool"),
            *("HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "LogSoftmax", "LpNormalization"),
            *("Mish", "Neg", "Reciprocal", "Relu", "Selu", "Sigmoid", "Softmax", "Softplus"),
            *("Softsign", "Tanh", "ReduceL1", "ReduceLogSumExp", "ReduceSumSquare"),
        ]
    },
    "logarithm of a root": lambda g: g.Log(g.Sqrt(g.Pow(g.x, 2.0))),
    "relu6 of tiny values": lambda g: g.Clip(g.Mul(g.x, 1e-9), 0.0, 6.0),
    "relu6 of huge values": lambda g: g.Clip(g.Mul(g.x, 1e9), 0.0, 6.0),
    "clip": lambda g: g.Clip(g.x, -0.5, 1.0),
    "silu": lambda g: g.Mul(g.x, g.Sigmoid(g.x)),
    "sigmoid in steps": lambda g: g.Reciprocal(g.Add(g.Exp(g.Neg(g.x)), 1.0)),
    "gate": lambda g: g.Mul(g.Sigmoid(g.GlobalAveragePool(g.x)), g.x),
    "prelu": lambda g: g.PRelu(g.PRelu(g.x, g.normal(4, 1, 1)), [0.3]),
    "prelu by cell": lambda g: g.PRelu(g.x, g.normal(6, 8)),
    "mean of three": lambda g: g.Mean(g.normal(8), g.x, g.Sum(g.x, g.x)),
    "where": lambda g: g.Where(g.normal(6, 1) > 0, 2.0, g.x),
    "where one side overflows": lambda g: g.Where(g.Less(g.x, 0.0), g.Exp(g.Mul(g.x, 99.0)), g.x),
    "comparisons": lambda g: g.Add(
        g.Where(g.GreaterOrEqual(y := g.Relu(g.x), 0.0), g.Sign(y), 2.0),
        g.Cast(g.Not(g.LessOrEqual(y, g.x)), to=TensorProto.FLOAT),
    ),
    "softplus with a threshold": lambda g: g.Where(g.Greater(g.x, 1.0), g.x, g.Softplus(g.x)),
    "argmax with ties": lambda g: g.Cast(g.ArgMax(g.Relu(g.x), axis=1), to=TensorProto.FLOAT),
    "batch norm": lambda g: g.BatchNormalization(g.x, *np.exp(g.normal(4, 4)), epsilon=0.1),
    "instance norm": lambda g: g.InstanceNormalization(g.x, *g.normal(2, 4), epsilon=0.1),
    "layer norm": lambda g: g.LayerNormalization(g.x, *g.normal(2, 6, 8), axis=2),
    "lrn": lambda g: g.LRN(g.x, size=3, alpha=0.5, bias=2.0),
    "gemm": lambda g: g.Gemm(g.Flatten(g.x), g.normal(192, 5), g.normal(5), alpha=2.0, beta=3.0),
    "gemm of rows": lambda g: g.Gemm(g.Flatten(g.x, axis=3), g.normal(5, 8), [1.0], transB=1),
    "matmul": lambda g: g.MatMul(g.normal(3, 6), g.Add(g.MatMul(g.x, g.normal(8, 5)), g.normal(5))),
    "matmul by a blob": lambda g: g.MatMul(g.x, g.Reshape(g.ReduceMax(g.x, [1, 2]), [2, 1, 8, 1])),
    "shuffle": _shuffle,
    "unit rows": _unit_rows,
    "branch": _branch,
    "split": lambda g: g.Split(g.x, [1, 3], axis=1, count=2),
    "half of a split": lambda g: g.Relu(g.Split(g.x, axis=3, num_outputs=2, count=2)[1]),
    "sequence": lambda g: g.SequenceAt(g.SplitToSequence(g.x, 3, axis=3), -1),
    "gather": lambda g: g.Gather(g.x, [[3, 0], [-1, 1]], axis=1),
    "gather cells": lambda g: g.GatherND(g.x, [[[0, 3], [1, -2]], [[1, 1], [0, 3]]]),
    "tile": lambda g: g.Tile(g.Unsqueeze(g.x, [2]), [1, 2, 3, 1, 1]),
    "concat with a constant": lambda g: g.Concat(g.x, g.normal(2, 1, 6, 8), axis=1),
    "depth to space": lambda g: g.DepthToSpace(g.x, blocksize=2),
    "pixel shuffle": lambda g: g.DepthToSpace(g.x, blocksize=2, mode="CRD"),
    "space to depth": lambda g: g.SpaceToDepth(g.x, blocksize=2),
    "large transpose": lambda g: g.Transpose(
        g.Reshape(g.Tile(g.x, [1, 3, 8, 8]), [2, 144, 128 + 128]), perm=[0, 2, 1]
    ),
    "padded with minus infinity": lambda g: g.MaxPool(
        g.Pad(g.x, [0, 0, 0, 0, 0, 0, 1, 1], -np.inf), kernel_shape=[3, 3], strides=[2, 2]
    ),
}


def written(name):
    WRITTEN[name](g := Graph(2, 4, 6, 8))
    return g
