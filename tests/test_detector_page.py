"""The first commands of docs/detectors.md, on a few small images and without ImageNet's weights."""

import re
import runpy
import shlex
from pathlib import Path

from pycaffe_lite import TEST, Net
from pycaffe_lite.cli.dispatch import main
from pycaffe_lite.pretrained import resnet

ROOT = Path(__file__).resolve().parent.parent
SMALLER = {
    "runs/shop": "runs/shop --images 30",
    "--size 160 --batch 8 --steps 300": "--size 48 --batch 2 --steps 2",
    "_iter_300": "_iter_2",
    "test_00[0-5]": "test_000",
    "-gpu auto": "",
    "\\\n": "",
}


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOG_logtostderr", "1")
    page = (ROOT / "docs" / "detectors.md").read_text("utf-8").partition("caffe export")[0]
    text = "".join(re.findall(r"^```sh\n(.*?)(?:^```|\Z)", page, re.M | re.S))
    for old, new in SMALLER.items():
        assert old in text
        text = text.replace(old, new)
    for program, *words in map(shlex.split, text.splitlines()):
        if program == "cd":
            monkeypatch.chdir(words[0])
        elif program == "python":
            monkeypatch.setattr("sys.argv", words)
            runpy.run_path(str(ROOT / "tools" / Path(words[0]).name), run_name="__main__")
        elif words[0] == "pretrained":
            Path("imagenet").mkdir()
            Path("imagenet/deploy.prototxt").write_text(
                str(resnet.deploy_definition(resnet.RESNET18))
            )
            Net("imagenet/deploy.prototxt", TEST).save("imagenet/resnet18.caffemodel")
        else:
            assert main(words if program == "caffe" else [program, *words]) == 0
    assert Path("drawn/test_000.jpg").exists()
