"""Checks a launch against its kernel's C signature, which CuPy does not."""

import functools
import re

import numpy as np

from pycaffe_lite.plan.steps import Out, Tensor

#: The dtypes that may stand behind a pointer. A pointer to any other type takes bytes.
_ELEMENTS = {
    "float": {"float32"}, "bf16": {"bfloat16", "uint16"}, "f16": {"float16"},
    "int": {"int32"}, "u8": {"uint8"}, "u32": {"int32", "uint32", "float32"},
}  # fmt: skip


@functools.cache
def parameters(source, name):
    """For each: its type, whether it is a pointer, and whether the kernel may write through it."""
    source = source.replace("\\\n", " ")
    defines = dict(re.findall(r"^#define (\w+) (.*)", source, re.M))
    listed = re.search(rf"^KERNEL\s+(?:__launch_bounds__.*\s+)?{name}\(([^)]*)\)", source, re.M)[1]
    for _ in range(2):
        listed = re.sub(r"\w+", lambda word: defines.get(word[0], word[0]), listed)
    return [
        (text.replace("const", "").replace("*", " ").split()[0], "*" in text, "const" not in text)
        for text in listed.replace("__grid_constant__", "").split(",")
    ]


def check_arguments(source, name, arguments):
    """They may be a step's, or the arrays and NumPy scalars that reach CuPy."""
    for position, (parameter, given) in enumerate(
        zip(parameters(source, name), arguments, strict=True)
    ):
        assert _fits(*parameter, given), f"{name}: argument {position} is no {parameter}"


def _fits(kind, is_pointer, writes, given):
    if kind == "TensorMap" and isinstance(given, Tensor):
        return True
    if not is_pointer:
        wanted = {"int": int | np.int32, "float": float | np.float32}.get(kind)
        return isinstance(given, wanted) if wanted else bool(given.dtype.names)
    is_out = type(given) is Out
    given = given.tensor if is_out else given
    if given is None or isinstance(given, np.uint64):
        return True
    if isinstance(given, Tensor):
        return is_out == writes and given.format.dtype in _ELEMENTS.get(kind, [given.format.dtype])
    return hasattr(given, "shape") and given.dtype.name in _ELEMENTS.get(kind, [given.dtype.name])
