import errno
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import filelock
import pytest

from pycaffe_lite.data.databases import write_database
from pycaffe_lite.formats.files import write_bytes, written_together
from pycaffe_lite.formats.scratch import scratch_folder

HALF_DONE = """if True:
    import sys
    from pycaffe_lite.data.databases import create_database
    from pycaffe_lite.formats.files import atomic_write, written_together
    from pycaffe_lite.formats.scratch import scratch_folder

    with atomic_write("a"), written_together(["b"]), create_database("c"), scratch_folder():
        print(flush=True)
        sys.stdin.read()
"""


def write_together(path):
    with written_together([str(path)]) as (stand_in,):
        write_bytes(stand_in, [b"x"])


def use_the_temporary_folder(path):
    with scratch_folder():
        path.touch()


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_bytes(path, [b"x"]),
        lambda path: write_database(path, [("key", b"x")]),
        write_together,
        use_the_temporary_folder,
    ],
)
def test_any_writer_removes_what_a_killed_one_left_and_not_before(write, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HALF_DONE], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        write(tmp_path / "first")
        assert len(list(tmp_path.glob(".*/new"))) == 4
        other.kill()
    (tmp_path / ".users.partial").mkdir()
    write(tmp_path / "second")
    assert sorted(os.listdir(tmp_path)) == [".users.partial", "first", "second"]


def test_writers_in_one_folder_leave_each_other_alone(tmp_path):
    def write(number):
        with scratch_folder(tmp_path) as folder:
            (folder / "file").write_text(str(number))
            (folder / "file").rename(tmp_path / str(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(200)))
    assert {path.name for path in tmp_path.iterdir()} == set(map(str, range(200)))


def test_without_locks_files_are_written_and_nothing_of_others_is_removed(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with scratch_folder(tmp_path) as folder:
        write_bytes(tmp_path / "file", [b"x"])
        assert folder.exists()
    assert os.listdir(tmp_path) == ["file"]


def test_a_large_folder_is_not_listed_at_every_write(tmp_path, monkeypatch):
    listed = []
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or ["photo"] * 10_000)
    for _ in range(20):
        write_bytes(tmp_path / "file", [b"x"])
    assert listed.count(tmp_path) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_childs_exit_leaves_the_folder_locked(tmp_path):
    script = """if True:
        import os, sys
        from pycaffe_lite.formats.scratch import scratch_folder

        with scratch_folder(".") as folder:
            if not os.fork():
                sys.exit()
            os.wait()
            with scratch_folder("."):
                assert folder.exists()"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
