import errno
import os
import subprocess
import sys

import pytest

from pycaffe_lite.core.errors import FormatError
from pycaffe_lite.formats.files import atomic_write, read_bytes, write_bytes


def test_the_file_is_whole_or_as_it_was(tmp_path):
    path = tmp_path / "a.caffemodel"
    path.write_text("old")

    def interrupted_write():
        with atomic_write(path) as temporary:
            temporary.write_text("half")
            assert list(tmp_path.glob("*.caffemodel")) == [path]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted_write()
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "old")


@pytest.mark.parametrize("name", ["absent/file", "."])
def test_a_failure_names_the_path(name, tmp_path):
    with pytest.raises(OSError, match="could not write") as caught:
        write_bytes(tmp_path / name, [b"x"])
    assert caught.value.filename == str(tmp_path / name)


def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / ("long" * 60), tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    write_bytes(link, [b"new"])
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_bytes(tmp_path / "pipe", [b"through"])
        assert pipe.read() == b"through"


def test_a_full_disk_leaves_the_earlier_file(tmp_path):
    script = """if True:
        import resource, numpy as np
        from pycaffe_lite.formats import blobs, caffe_pb2 as pb, solver_state, weights
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        blob = blobs.StoredBlob((9000,), np.ones(9000, np.float32))
        state = solver_state.StoredState(1, "w", 0, [blob])
        for write in (
            lambda: weights.write_weights(path, "", [(pb.LayerParameter(), [blob])]),
            lambda: weights.write_weights_hdf5(path, [("a", {0: blob})]),
            lambda: solver_state.write_state(path, state),
            lambda: solver_state.write_state(path, state, hdf5=True),
            lambda: blobs.write_blob(path, blob.data),
        ):
            try:
                write()
            except OSError as error:
                print(error.errno, error.filename)
    """
    path = tmp_path / "snapshot"
    path.write_text("good")
    command = [sys.executable, "-B", "-c", f"path = {str(path)!r}\n{script}"]
    assert subprocess.check_output(command, text=True) == f"{errno.EFBIG} {path}\n" * 5
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "good")


def test_reading_what_is_no_file(tmp_path):
    with pytest.raises(FormatError, match="Is a directory"):
        read_bytes(tmp_path)
    with pytest.raises(TypeError, match="path of a file, not int"):
        read_bytes(0)


def test_an_empty_file_that_is_held_open_gets_the_content_or_stays_empty(tmp_path):
    def interrupted():
        yield b"half"
        raise KeyboardInterrupt

    with open(tmp_path / "held", "w+b") as held:
        with pytest.raises(KeyboardInterrupt):
            write_bytes(held.name, interrupted())
        assert held.read() == b""
        write_bytes(held.name, [b"whole"])
        assert held.read() == b"whole"
        with pytest.raises(KeyboardInterrupt):
            write_bytes(held.name, interrupted())
    assert (tmp_path / "held").read_bytes() == b"whole"
