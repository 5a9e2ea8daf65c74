"""Turns a graph's layers into standard ONNX operators. Importing it needs the `onnx` extra."""

try:
    import onnx  # noqa: F401
    import onnxruntime  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'ONNX needs an extra ({error}): pip install "pycaffe-lite[onnx]"', name=error.name
    ) from error
