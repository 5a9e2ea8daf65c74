from types import SimpleNamespace

import caffe

NET = """name: "<b>"
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 2] } } }
layer { name: "<script>" type: "InnerProduct" bottom: "x" top: "y"
        inner_product_param { num_output: 3 } }"""


def test_a_net_prints_its_ends_and_shows_its_summary():
    net = caffe.Net(NET, caffe.TEST)
    assert repr(net) == '<Net "<b>": 2 layers, 9 parameters, x (1, 2) -> y (1, 3)>'
    page = net._repr_html_()
    assert "&lt;script&gt;  InnerProduct  1x3" in page
    assert page.count("<") == 2


def test_a_blob_shows_its_range_in_a_notebook():
    blob, said = caffe.Net(NET, caffe.TEST).blobs["x"], []
    blob.data[...] = -1, 2
    blob._repr_pretty_(SimpleNamespace(text=said.append), False)
    assert said == ["<Blob (1, 2): -1 to 2, mean 0.5>"]
