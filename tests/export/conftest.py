import pytest

from tests.support.small_exports import MISSED


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test whose PyTorch half could not run is skipped, once all of its ONNX half has passed."""
    MISSED.clear()
    yield
    if MISSED:
        pytest.skip(f"the PyTorch half needs {MISSED.pop()}; the ONNX half passed")
