import itertools
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

pytest.importorskip("matplotlib")

MODELS = Path(__file__).resolve().parents[2] / "models"
SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = r'<b>&amp; "$\frac$" \N'
LOG = f"""
Iteration 0, Testing net (#0)
    Test net output #0: {AWKWARD} = 0.125
Iteration 0, loss = 2.5
Iteration 0, lr = 0.01
Iteration 10, loss = 0.01
Iteration 20, loss = nan
"""


@pytest.fixture
def graphviz():
    pytest.importorskip("pygraphviz", minversion="2")


def texts(element):
    return [text.text for text in element.iter(f"{SVG}text")]


def groups(path, kind):
    return [g for g in ElementTree.parse(path).iter(f"{SVG}g") if g.get("class") == kind]


def test_lenet_with_shapes_and_costs(caffe, graphviz):
    assert "Fontconfig" not in caffe("draw", MODELS / "lenet/deploy.prototxt", "-o", "net.svg").err
    boxes = {box[0]: " ".join(box[1:]) for box in map(texts, groups("net.svg", "node"))}
    assert list(boxes) == ["data", "conv1", "pool1", "conv2", "pool2", "ip1", "ip2", "prob"]
    plain = {name: text.replace("\N{MULTIPLICATION SIGN}", "x") for name, text in boxes.items()}
    assert plain["conv2"] == "Convolution 5x5 1x50x8x8 25 k params 1.6 M mults (69.8%)"
    assert plain["pool1"] == "Pooling MAX 2x2 /2 1x20x12x12"
    assert plain["ip1"].startswith("InnerProduct + ReLU 1x500 ")
    edges = [edge.find(f"{SVG}title").text for edge in groups("net.svg", "edge")]
    assert edges == [f"n{a}->n{b}" for a, b in itertools.pairwise(range(8))]


def test_blobs_between_the_same_boxes_share_an_arrow(caffe, graphviz):
    caffe("draw", MODELS / "lstm/deploy.prototxt", "-o", "net.svg")
    labels = [text.strip() for edge in groups("net.svg", "edge") for text in texts(edge)]
    assert sorted(labels) == ["28 blobs", "earlier", "first", "last", "later"]


def test_googlenet_fits_the_width_of_a_screen(caffe, graphviz):
    caffe("draw", MODELS / "googlenet/deploy.prototxt", "-o", "net.PNG")
    with Image.open("net.PNG") as picture:
        assert picture.format == "PNG"
        assert 600 < picture.width < 1400 < picture.height < 5000


def test_names_stay_text_and_a_python_layer_is_not_imported(caffe, graphviz):
    quoted = AWKWARD.replace("\\", "\\\\").replace('"', '\\"')
    Path("net.prototxt").write_text(f"""name: "{quoted}"
        layer {{ name: "{quoted}" type: "Python" top: "{quoted}" top: "b"
                 python_param {{ module: "absent" layer: "L" }} }}
        layer {{ type: "ReLU" bottom: "{quoted}" top: "{quoted}" }}""")
    caffe("draw", "net.prototxt", "-o", "net.svg")
    found = [text.strip() for text in texts(ElementTree.parse("net.svg")) if text]
    assert found.count(AWKWARD) == 3  # the title, the box and the arrow


def test_a_net_without_its_database_is_still_drawn(caffe, graphviz):
    said = caffe("draw", MODELS / "lenet/train_val.prototxt", "-o", "net.svg").err
    assert "does not exist" in said
    assert ["accuracy", "Accuracy"] in map(texts, groups("net.svg", "node"))


def test_curves(caffe):
    Path("_a.log").write_text(LOG)
    Path("b.log").write_text("Iteration 5, loss = 1.5")
    caffe("plot", "_a.log", "b.log", "-o", "curves.svg")
    shown = set(texts(ElementTree.parse("curves.svg")))
    assert {"Loss", "Outputs", "Learning rate", "Iteration"} < shown
    assert {
        "_a.log, train loss: nan",
        "b.log, train loss: 1.5",
        f"_a.log, test {AWKWARD}: 0.125",
    } < shown
    caffe("plot", "_a.log", "-o", "curves.png")
    with Image.open("curves.png") as picture:
        assert picture.format == "PNG"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plot", "a.log", "-o", "curves.doc"], "use one of .svg, .png, .pdf"),
        (["plot", "-o", "curves.png"], "name the log"),
        (["plot", "a.log", "-o", "curves.png"], "could not open file"),
        (["draw", MODELS / "lenet/solver.prototxt", "-o", "net.svg"], "solver"),
    ],
)
def test_mistakes_write_nothing(caffe, arguments, message):
    assert message in caffe(*arguments, status=1).err
    assert not list(Path().iterdir())
