import re

import pytest

from pycaffe_lite.core import log

PREFIX = re.compile(r"[IWE]\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ test_log\.py:\d+\] ")


@pytest.fixture(autouse=True)
def _fresh_settings(monkeypatch):
    monkeypatch.setattr(log, "_settings", log._Settings())
    for name in ("minloglevel", "logtostderr", "log_dir"):
        monkeypatch.delenv(f"GLOG_{name}", raising=False)


def levels_shown(capfd):
    for write in (log.detail, log.routine, log.info, log.warning, log.error):
        write("text")
    return "".join(line[0] for line in capfd.readouterr().err.splitlines())


def test_every_line_has_the_prefix_and_no_control_characters(capfd):
    log.info("one\n\ntwo\tthree \x1b[2J\r")
    out, err = capfd.readouterr()
    assert not out
    assert [PREFIX.split(line) for line in err.splitlines()] == [
        ["", "one"],
        ["", ""],
        ["", "two\tthree \\x1b[2J\\r"],
    ]


@pytest.mark.parametrize(("value", "shown"), [("", "IIWE"), ("1", "WE"), ("2", "E"), ("3", "")])
def test_minloglevel_counts_after_the_import(capfd, monkeypatch, value, shown):
    monkeypatch.setenv("GLOG_minloglevel", value)
    assert levels_shown(capfd) == shown


def test_configure_beats_the_variables(capfd, monkeypatch):
    monkeypatch.setenv("GLOG_minloglevel", "3")
    log.configure(1)
    assert levels_shown(capfd) == "WE"
    log.configure(0, to_stderr=False)
    assert levels_shown(capfd) == "E"


def test_a_command_adds_details_and_a_linked_file(capfd, tmp_path):
    for _ in range(2):
        with log.command({"log_dir": str(tmp_path / "logs")}, "caffe"):
            assert levels_shown(capfd) == "IIIWE"
    assert len(list(tmp_path.glob("logs/caffe.*.log.INFO.*"))) == 2
    assert len((tmp_path / "logs/caffe.INFO").read_text().splitlines()) == 5
    assert levels_shown(capfd) == "IIWE"


def test_logtostderr_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOG_logtostderr", "true")
    with log.command({"log_dir": str(tmp_path)}, "caffe"):
        log.info("text")
    assert not list(tmp_path.iterdir())


def test_a_bad_log_folder_is_a_warning(capfd, tmp_path):
    (tmp_path / "file").touch()
    with log.command({"log_dir": str(tmp_path / "file")}, "caffe"):
        log.info("text")
        assert "cannot create a log file" in capfd.readouterr().err
