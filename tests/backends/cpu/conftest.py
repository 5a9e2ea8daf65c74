import pytest

from pycaffe_lite.backends.cpu import depthwise, direct, pool, threads, winograd


@pytest.fixture(params=[1, 2, 16], ids=lambda count: f"{count} threads")
def thread_count(request, monkeypatch):
    """With 16 threads the pieces are also tiny, so that small arrays are cut in every way."""
    monkeypatch.setattr(threads, "count", lambda: request.param)
    if request.param == 16:
        monkeypatch.setattr(threads, "CACHED_ELEMENTS", 200)
        monkeypatch.setattr(threads, "_LEAST_SHARE", 2000)
        monkeypatch.setattr(direct, "_PATCH_ELEMENTS", 300)
        monkeypatch.setattr(direct, "_LEAST_ROWS", 20)
        monkeypatch.setattr(direct, "MOST_ELEMENTS", 500)
        monkeypatch.setattr(depthwise, "_PIECE_ELEMENTS", 200)
        monkeypatch.setattr(pool, "_PIECE_ELEMENTS", 200)
        monkeypatch.setattr(winograd, "_LEAST_PIECE_TILES", 2)
    return request.param
