import shutil
import sys
from xml.etree import ElementTree

import pytest

import caffe
import caffe.draw
from caffe.proto import caffe_pb2

pytest.importorskip("pydot")
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

NET = """
layer { name: "train" type: "Data" top: "x" data_param { batch_size: 8 } exclude { phase: TEST } }
layer { name: "test" type: "Input" top: "x" include { phase: TEST } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "y" param { lr_mult: 2 }
  convolution_param { num_output: 4 kernel_h: 1 kernel_w: 7 stride: 2 } }
layer { name: "pool" type: "Pooling" bottom: "y" top: "z"
  pooling_param { pool: AVE kernel_size: 3 } }
"""


def texts_of(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@needs_graphviz
def test_labels():
    assert set(texts_of(caffe.draw.draw_net(NET, "TB", "svg", caffe.TRAIN, display_lrm=True))) == {
        "train (Data)",
        "conv (Convolution) kernel size: 1x7 stride: 2 pad: 0 lr mult: 2.0, 1.0",
        "pool (Pooling AVE) kernel size: 3 stride: 1 pad: 0",
        *("Batch 8", "4", "x", "y", "z"),
    }


@pytest.mark.parametrize(("phase", "nodes"), [(None, 7), (caffe.TRAIN, 6), (caffe.TEST, 6)])
def test_phases(phase, nodes):
    graph = caffe.draw.get_pydot_graph(NET, "LR", phase=phase)
    assert (len(graph.get_nodes()), len(graph.get_edges())) == (nodes, nodes - 1)


@needs_graphviz
@pytest.mark.parametrize(
    "name", ['a" URL="x', "<b>{a|b}</b>", "a:b\\", "\\N &lt;", "node", "\u4e2d"]
)
def test_names_stay_text(name):
    net = caffe_pb2.NetParameter(name=name, layer=[{"name": name, "type": "T", "top": [name]}])
    assert texts_of(caffe.draw.draw_net(net, "LR", "svg")) == [name, "(T)", name]


@needs_graphviz
def test_the_extension_chooses_the_format(tmp_path):
    caffe.draw.draw_net_to_file(NET, tmp_path / "net.png")
    assert (tmp_path / "net.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="cannot write 'pgn'"):
        caffe.draw.draw_net_to_file(NET, tmp_path / "net.pgn")
    assert not (tmp_path / "net.pgn").exists()


def test_missing_tools_are_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(OSError, match="install graphviz"):
        caffe.draw.draw_net(NET, "LR")
    monkeypatch.setitem(sys.modules, "pydot", None)
    with pytest.raises(ImportError, match=r"pycaffe-lite\[draw\]"):
        caffe.draw.draw_net(NET, "LR")
