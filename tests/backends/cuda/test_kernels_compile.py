"""NVRTC compiles every kernel, in the variants that real plans ask for. No GPU is needed."""

import re
from importlib import resources
from types import SimpleNamespace

import pytest

from pycaffe_lite import TRAIN, Net
from pycaffe_lite.backends.cuda import feeding, launch
from pycaffe_lite.backends.cuda.matmul import small_matmul
from pycaffe_lite.backends.cuda.ops import lstm, multibox
from pycaffe_lite.backends.cuda.ops.builder import CudaBuilder
from pycaffe_lite.core.precision import Arithmetic
from pycaffe_lite.core.updates import RULES
from pycaffe_lite.plan.boundary import Boundary
from tests.support.layers import make_layer
from tests.support.multibox_cases import SETTINGS, loss_inputs, loss_text
from tests.support.random_nets import random_net

KERNELS = resources.files("pycaffe_lite.backends.cuda") / "kernels"
WITHOUT_VARIANTS = {
    "feed": ["check_indices", "draw_uniform", "advance"],
    "softmax": ["softmax_rows", "log_loss", "log_loss_backward"],
    "update": ["clear_diffs", "sum_squares", "clip_factor"],
}


def planned_kernels():
    library = SimpleNamespace(
        has_bf16=True, find=lambda problem: SimpleNamespace(workspace_bytes=0)
    )
    for seed in range(30):
        graph = Net(random_net(seed), TRAIN)._graph
        plan = Boundary(graph, graph.nodes[1:]).plan(seed % 4 > 0, set(), set())
        for precision in ("fp32", "bf16"):
            builder = CudaBuilder(plan, None, Arithmetic(precision), library, 132)
            for steps in builder.build().values():
                yield from (s.function.kernel for s in steps if type(s.function) is launch.Launch)


def multibox_kernels():
    for settings in SETTINGS.values():
        shapes = [array.shape for array in loss_inputs(settings)]
        layer, _ = make_layer(f'type: "MultiBoxLoss" {loss_text(settings)}', *shapes)
        if op := layer.describe(shapes, [()]):
            yield from multibox.Kernels(op).kernels.values()


@pytest.fixture(scope="module")
def kernels():
    """Enough variants that each kernel meets each value of each of its defines."""
    chosen = [launch.kernel(f, name) for f, names in WITHOUT_VARIANTS.items() for name in names]
    chosen += [launch.kernel("update", "update", RULE=rule) for rule in RULES]
    chosen += [launch.kernel("layout", "narrow", V=4)]
    chosen += [launch.kernel("images", "transform", T=name) for name in ("u8", "float")]
    chosen += [feeding.resample_kernel(1, False), feeding.resample_kernel(3, True)]
    chosen += [feeding.rotate_kernel()]
    chosen += [small_matmul(512, 512, flipped, flipped).kernel for flipped in (False, True)]
    for name in ("lstm_forward", "lstm_backward"):
        chosen += [launch.kernel("lstm", name, PRODUCT=value) for value in lstm.PRODUCTS.values()]
    seen = set()
    for kernel in (*planned_kernels(), *multibox_kernels()):
        settings = {(kernel.name, define) for define in (None, *kernel.defines)}
        if not settings <= seen:
            seen |= settings
            chosen.append(kernel)
    return chosen


def test_no_kernel_is_left_out(kernels):
    texts = [file.read_text() for file in KERNELS.iterdir() if file.name.endswith(".cu")]
    assert {k.name for k in kernels} == set(re.findall(r"defined\(KERNEL_(\w+)\)", "".join(texts)))


@pytest.mark.parametrize("card", ["Hopper", "oldest"])
def test_kernels_compile(kernels, card):
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc", reason="CuPy is not installed")
    architecture = 90 if card == "Hopper" else min(nvrtc.getSupportedArchs())
    for kernel in kernels if card == "Hopper" else {k.name: k for k in kernels}.values():
        needs_ampere = kernel.file == "products" or dict(kernel.defines).get("PRODUCT")
        if architecture < 80 and needs_ampere:
            continue
        program = nvrtc.createProgram(kernel.source, kernel.name, [], [])
        try:
            nvrtc.compileProgram(program, [*launch.OPTIONS, f"-arch=sm_{architecture}"])
        except nvrtc.NVRTCError:
            pytest.fail(f"{kernel}\n{nvrtc.getProgramLog(program)}")
        assert kernel.name.encode() in nvrtc.getCUBIN(program)
        nvrtc.destroyProgram(program)
