import pytest

from pycaffe_lite.core.errors import FormatError
from pycaffe_lite.pretrained import store


@pytest.fixture(scope="session")
def published_tensors():
    """The path of timm's weights."""
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    try:
        store._download(store.NAMES_REPOSITORY, store.CONFIG)
        return store._download(store.WEIGHTS_REPOSITORY, store.TENSORS)
    except FormatError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
