"""`caffe.dnn` beside OpenCV 4, which gives the right values."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe import dnn
from pycaffe_lite.compat.dnn import custom

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="not OpenCV 4")

INPUT = 'input: "data" input_shape { dim: [10, 3, 8, 8] }\n'


def layer(name, kind, bottoms, tops=None, settings=""):
    ends = [f'bottom: "{b}"' for b in bottoms.split()]
    ends += [f'top: "{t}"' for t in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def conv(name, bottom, outputs, top=None):
    settings = f"convolution_param {{ num_output: {outputs} kernel_size: 3 pad: 1 }}"
    return layer(name, "Convolution", bottom, top, settings)


CLASSIFIER = (
    conv("conv", "data", 4)
    + layer("relu", "ReLU", "conv", "conv")
    + conv("side", "conv", 2, top="where")
    + layer("fc", "InnerProduct", "conv", settings="inner_product_param { num_output: 5 }")
    + layer("drop", "Dropout", "fc", "fc")
    + layer("prob", "Softmax", "fc")
)


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, weights_of=None):
    """The prototxt, and seeded weights for it or for another text."""
    Path("net.prototxt").write_text(text)
    net, rng = caffe.Net(weights_of or text, caffe.TEST), np.random.default_rng(1)
    for blob in (blob for blobs in net.params.values() for blob in blobs):
        blob.data[...] = 0.3 * rng.standard_normal(blob.shape)
    net.save("net.caffemodel")


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, np.ndarray):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def compare(use, weights="net.caffemodel"):
    """`use(net)` must return, or yield, the same for both."""
    theirs, ours = (list(use(m.readNetFromCaffe("net.prototxt", weights))) for m in (cv2.dnn, dnn))
    assert_same(ours, theirs)
    return ours


def run(net, blob, *names):
    net.setInput(blob)
    return net.forward(*names)


def test_any_batch_runs_and_results_are_copies(device):
    write(INPUT + CLASSIFIER)
    results = compare(
        lambda net: [run(net, values(n, 3, 8, 8) + k) for k, n in enumerate((1, 1, 3))]
    )
    assert [result.shape for result in results] == [(1, 5), (1, 5), (3, 5)]


def test_ids_names_and_weights():
    write(INPUT + CLASSIFIER)

    def use(net):
        yield (names := net.getLayerNames())
        yield [net.getLayerId(name) for name in (*names, "_input", "side", "data")]
        yield [(each.name, each.type, each.blobs) for each in map(net.getLayer, names)]
        yield net.getUnconnectedOutLayers(), net.getUnconnectedOutLayersNames()
        yield net.getLayerTypes(), net.getLayersCount("Convolution"), net.empty()
        yield net.getLayersShapes([2, 3, 8, 8]), net.getLayersShapes([[1, 3, 8, 8]])
        yield [net.getLayer(id).outputNameToIndex(n) for id in (0, 1) for n in ("data", "im_info")]
        yield net.getParam("fc", 1), net.getLayer(2).name
        yield run(net, values(2, 3, 8, 8), net.getUnconnectedOutLayersNames())

    assert compare(use)[0] == ("conv", "relu", "where", "fc", "drop", "prob")


def test_a_name_gives_the_values_before_later_in_place_layers():
    write(INPUT + layer("a", "Power", "data") + layer("a", "ReLU", "a", "a"))
    before, after = compare(lambda net: run(net, values(1, 3, 4, 4), ["a", "a_1"]))
    assert before.min() < 0 <= after.min()


@pytest.mark.parametrize(
    "inputs",
    ['input: "data"\n', layer("in", "Input", "", "data"), INPUT.replace("8, 8", "5, 5")],
)
def test_the_stated_shape_does_not_count(inputs):
    write(inputs + CLASSIFIER, INPUT + CLASSIFIER)
    compare(lambda net: [run(net, values(2, 3, 8, 8))])


def test_several_inputs_and_outputs_and_a_final_silence():
    write(
        INPUT
        + layer("in", "Input", "", "other", "input_param { shape { dim: [10, 3, 8, 8] } }")
        + layer("sum", "Eltwise", "data other")
        + layer("cut", "Slice", "sum", "one two", "slice_param { slice_point: 1 }")
        + layer("flat", "Reshape", "two", settings="reshape_param { shape { dim: -1 } }")
        + layer("quiet", "Silence", "flat", "")
    )

    def use(net):
        blob = np.arange(12, dtype=np.uint8).reshape(1, 3, 2, 2)
        net.setInput(blob, "other", 0.5, (1, 2, 3))
        net.setInput(blob.astype(np.float64), scalefactor=2, mean=4)
        blob[...] = 0
        return net.forward(), net.forward("cut"), net.forwardAndRetrieve(["cut"])

    assert compare(use)[0].shape == (8, 1)


def test_phases_are_ignored():
    rule = "power_param { scale: 2 } include { phase: TRAIN }"
    write(INPUT + layer("a", "ReLU", "data") + layer("b", "Power", "a", "a", rule))
    assert compare(lambda net: [run(net, np.ones((1, 3, 2, 2)))])[0].max() == 2


def test_unknown_fields_are_skipped_with_a_warning():
    write(INPUT + layer("y", "ReLU", "data", None, "tiles: 3"), INPUT + layer("y", "ReLU", "data"))
    with pytest.warns(caffe.CaffeWarning, match=r"tiles \(line 2\)"):
        compare(lambda net: [run(net, values(1, 3, 4, 4))])


def test_layers_of_one_name_have_their_own_weights():
    with pytest.warns(caffe.CaffeWarning, match="also called"):
        write(INPUT + conv("c", "data", 3, top="x") + conv("c", "x", 3, top="y"))
    model = caffe.proto.caffe_pb2.NetParameter.FromString(Path("net.caffemodel").read_bytes())
    model.layer[1].blobs[0].data[:] = values(81)
    Path("net.caffemodel").write_bytes(model.SerializeToString())
    compare(lambda net: [run(net, values(1, 3, 4, 4))])


def test_weights_may_be_assigned_as_the_colorization_script_does():
    Path("net.prototxt").write_text(
        INPUT + layer("scale", "Scale", "data") + conv("ab", "scale", 2)
    )

    def use(net):
        yield net.getLayer("ab").blobs
        net.getLayer(net.getLayerId("scale")).blobs = [np.full((1, 3), 2.6, np.float32)]
        net.getLayer(net.getLayerId("ab")).blobs = [values(2, 3, 3, 3)]
        yield run(net, values(1, 3, 5, 5))

    assert compare(use, weights="")[0] == ()


def detector(priors="clip: false min_size: 4", threshold=0.55):
    def head(name, outputs):
        last = layer(f"{name}_last", "Permute", name, None, "permute_param { order: [0, 2, 3, 1] }")
        return conv(name, "cells", outputs) + last + layer(f"{name}s", "Flatten", f"{name}_last")

    settings = f"""detection_output_param {{ num_classes: 3 code_type: CENTER_SIZE keep_top_k: 40
        share_location: true background_label_id: 0 nms_param {{ nms_threshold: 0.45 top_k: 100 }}
        confidence_threshold: {threshold} save_output_param {{ output_directory: "found" }} }}"""
    boxes = f"prior_box_param {{ {priors} max_size: 9 aspect_ratio: 2 variance: [.1, .1, .2, .2] }}"
    return (
        INPUT
        + layer("cells", "Pooling", "data", None, "pooling_param { kernel_size: 4 stride: 4 }")
        + head("loc", 16)
        + head("conf", 12)
        + layer("priors", "PriorBox", "cells data", None, boxes)
        + layer("scores", "Sigmoid", "confs")
        + layer("out", "DetectionOutput", "locs scores priors", None, settings)
    )


@pytest.mark.parametrize("priors", ["clip: false min_size: 4", "min_size: 4.7"])
def test_detections_are_sorted_and_padded(priors):
    text = detector(priors, threshold=0.9)
    write(text, text.replace('save_output_param { output_directory: "found" }', ""))
    one, two = compare(lambda net: [run(net, values(n, 3, 12, 12)) for n in (1, 2)])
    assert (one.shape, two.shape) == ((1, 1, 40, 7), (1, 1, 80, 7))
    assert set(one[0, 0, :, 1]) == {0, 1, 2}, "the case needs both classes and some padding"
    assert not Path("found").exists()


def test_no_detection_is_all_zeros():
    text = detector(threshold=2)
    write(text, text.replace('save_output_param { output_directory: "found" }', ""))
    assert not compare(lambda net: [run(net, values(2, 3, 12, 12))])[0].any()


def test_paths_buffers_and_keywords():
    write(INPUT + CLASSIFIER)
    text, weights = (np.fromfile(f"net.{kind}", np.uint8) for kind in ("prototxt", "caffemodel"))

    def nets(module):
        yield module.readNetFromCaffe(Path("net.prototxt"), Path("net.caffemodel"))
        yield module.readNetFromCaffe(caffeModel="net.caffemodel", prototxt="net.prototxt")
        yield module.readNetFromCaffe(text, weights)
        yield module.readNetFromCaffe(bufferProto=text, bufferModel=weights)
        yield module.readNet("net.prototxt", "net.caffemodel")
        yield module.readNet("net.caffemodel", "net.prototxt")
        yield module.readNet("caffe", weights, text)

    assert_same(*([run(net, values(1, 3, 8, 8)) for net in nets(m)] for m in (dnn, cv2.dnn)))


def test_the_profile_counts_opencvs_ticks(monkeypatch):
    write(INPUT + CLASSIFIER)
    net = dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
    start = cv2.getTickCount()
    run(net, values(1, 3, 8, 8))
    ticks, by_layer = net.getPerfProfile()
    assert cv2.getTickFrequency() == 1e9
    assert 0 < ticks == by_layer.sum() <= cv2.getTickCount() - start
    assert by_layer.shape == (6,)


class CentreCrop:
    """As in OpenCV's script for HED."""

    def __init__(self, params, blobs):
        type(self).params = params

    def getMemoryShapes(self, inputs):
        (n, c, *large), small = inputs[0], inputs[1][2:]
        self.cuts = [slice((a - b) // 2, (a + b) // 2) for a, b in zip(large, small)]
        return [[n, c, *small]]

    def forward(self, inputs):
        return [inputs[0][:, :, self.cuts[0], self.cuts[1]]]


EDGES = (
    INPUT
    + conv("wide", "data", 2).replace("pad: 1", "pad: 3")
    + layer("crop", "Crop", "wide data", "edges", "crop_param { axis: 2 }")
)


@pytest.mark.filterwarnings("ignore::pycaffe_lite.CaffeWarning")
@pytest.mark.parametrize("who", ["ours", "opencv"])
def test_a_custom_layer_replaces_the_built_in_even_after_loading(who):
    write(EDGES)
    blobs = values(1, 3, 6, 6), values(2, 3, 7, 5)
    built_in = compare(lambda net: [run(net, blobs[0])])[0]
    theirs, ours = (m.readNetFromCaffe("net.prototxt", "net.caffemodel") for m in (cv2.dnn, dnn))
    cv2.dnn_registerLayer("Crop", CentreCrop)
    try:
        wanted = [run(theirs, blob) for blob in blobs]
        if who == "ours":
            cv2.dnn_unregisterLayer("Crop")
            dnn.registerLayer("Crop", CentreCrop)
        assert_same([run(ours, blob) for blob in blobs], wanted)
        assert caffe.Net(EDGES, caffe.TEST).layer_dict["crop"].type == "Crop"
    finally:
        (dnn.unregisterLayer if who == "ours" else cv2.dnn_unregisterLayer)("Crop")
    assert CentreCrop.params == {"axis": 2}
    assert np.abs(wanted[0] - built_in).max() > 0.1
    assert_same(run(ours, blobs[0]), built_in)


def test_a_custom_layer_gets_its_settings_and_weights(monkeypatch):
    class Times:
        def __init__(self, params, blobs):
            assert params == {"factor": 3, "names": ("a", "b")}
            self.factor = params["factor"] * blobs[1].ravel()[0]

        def getMemoryShapes(self, inputs):
            return inputs

        def forward(self, inputs):
            return [inputs[0] * self.factor]

    monkeypatch.setattr(custom, "_CLASSES", {})
    settings = 'times_param { factor: 3 names: "a" names: "b" }'
    write(INPUT + layer("y", "Times", "data", None, settings), INPUT + conv("y", "data", 1))
    net = dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
    with pytest.raises(caffe.DefinitionError, match='unknown layer type "Times"'):
        run(net, np.ones((1, 2)))
    dnn.registerLayer("Times", Times)
    np.testing.assert_allclose(run(net, np.ones((1, 2))), 3 * net.getParam("y", 1).item())


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda net: net.forward(), r"call setInput\(blob, 'data'\)"),
        (lambda net: net.setInput(np.ones(1), "image"), r"inputs are \['data'\]"),
        (lambda net: net.forward("side"), "OpenCV's name for it is 'where'"),
        (lambda net: net.getLayer(net.getLayerId("absent")), "ids go from 1 to 6"),
        (lambda net: run(net, np.ones((1, 3, 9, 9))), r'prototxt:5: layer "fc".*size of the input'),
        (lambda net: run(dnn.readNet("net.prototxt"), np.ones((1, 3, 8, 8))), "has no weights"),
        (lambda net: dnn.readNetFromCaffe("net.caffemodel", "net.prototxt"), "comes first"),
        (lambda net: dnn.readNet("face.pb", "face.pbtxt"), r"keep cv2\.dnn\.readNet"),
        (lambda net: dnn.readNetFromCaffe("absent.prototxt"), "could not open"),
    ],
)
def test_errors_are_ours_and_opencvs(use, message):
    write(INPUT + CLASSIFIER)
    with pytest.raises(cv2.error, match=message) as caught:
        use(dnn.readNetFromCaffe("net.prototxt", "net.caffemodel"))
    assert isinstance(caught.value, caffe.CaffeError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_it_needs_no_opencv():
    write(INPUT + CLASSIFIER)
    script = f"""
import sys; sys.modules["cv2"] = None; sys.path.insert(0, {str(Path(caffe.__file__).parents[1])!r})
import caffe, numpy
net = caffe.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
net.setInput(numpy.ones((2, 3, 8, 8)))
assert net.forward().shape == (2, 5)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
