import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.training import NET, ROOT, start_command


def summary(caffe, path, *flags):
    return json.loads(caffe("summary", "--json", path, *flags).out)


def convolutions(layers):
    return [layer["multiplications"] for layer in layers if layer["type"] == "Convolution"]


def test_resnet18(caffe):
    result = summary(caffe, ROOT / "models/resnet18/deploy.prototxt")
    layers = result["layers"]
    assert layers[1] == {
        "name": "conv1",
        "type": "Convolution",
        "top_shapes": [[1, 64, 112, 112]],
        "params": 9408,
        "multiplications": 118_013_952,
    }
    assert sum(convolutions(layers)) == 1_813_561_344
    assert layers[-2]["multiplications"] == 512 * 1000
    assert result["multiplications"] == 1_813_561_344 + 512 * 1000
    assert result["trainable_params"] == 11_689_512


def test_the_published_resnet18(caffe, shared):
    layers = summary(caffe, shared / "zoo/resnet18/resnet18-deploy.prototxt")["layers"]
    assert sum(convolutions(layers)) == 1_826_406_400


def test_counts_are_for_one_image_and_memory_is_for_the_batch(caffe):
    Path("net").write_text("""
      layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [5, 4, 3, 3] } } }
      layer { name: "a" type: "Convolution" bottom: "x" top: "a" param { name: "w" }
              convolution_param { num_output: 4 kernel_size: 2 group: 2 bias_term: false } }
      layer { name: "b" type: "Convolution" bottom: "a" top: "b" param { name: "w" }
              convolution_param { num_output: 4 kernel_size: 2 group: 2 bias_term: false } }
    """)
    result = summary(caffe, "net")
    assert convolutions(result["layers"]) == [4 * 2 * 4 * 4, 4 * 2 * 4]
    assert (result["batch"], result["params"]) == (5, 32)
    assert result["inference_bytes"] == 4 * (32 + 5 * (36 + 16 + 4))


def test_a_sequences_batch_is_its_second_axis(caffe):
    Path("net").write_text("""
      layer { name: "in" type: "Input" top: "x" top: "cont"
              input_param { shape { dim: [7, 3, 2] } shape { dim: [7, 3] } } }
      layer { name: "lstm" type: "LSTM" bottom: "x" bottom: "cont" top: "h"
              recurrent_param { num_output: 5 } }
    """)
    assert summary(caffe, "net")["multiplications"] == 7 * 4 * 5 * (2 + 5)


def test_the_table_keeps_names_as_text(caffe):
    Path("net").write_text(NET.replace('"line"', r'"a\033[2J\nb"'))
    rows = [line.split() for line in caffe("summary", "net").out.splitlines()]
    assert [r"a\x1b[2J\nb", "InnerProduct", "1x1", "1", "1"] in rows
    assert ["Total", "1", "1"] in rows


@pytest.mark.parametrize(("phase", "batch"), [("TRAIN", 256), ("TEST", 50)])
def test_no_database_is_needed_where_the_crop_gives_the_shape(caffe, phase, batch):
    Path("net").write_text(
        "".join(
            f"""layer {{ name: "data" type: "Data" top: "x" include {{ phase: {name} }}
              transform_param {{ crop_size: 9 mean_value: [1, 2, 3] }}
              data_param {{ source: "missing" batch_size: {size} }} }}"""
            for name, size in (("TRAIN", 256), ("TEST", 50))
        )
    )
    assert summary(caffe, "net", "-phase", phase)["layers"][0]["top_shapes"] == [[batch, 3, 9, 9]]


def test_the_train_net_stands_in_when_only_it_knows_its_shapes(caffe):
    Path("net").write_text(
        """layer { name: "a" type: "Data" top: "x" include { phase: TRAIN }
                   transform_param { crop_size: 9 mean_value: [1, 2, 3] }
                   data_param { source: "missing" batch_size: 4 } }
           layer { name: "b" type: "Data" top: "x" include { phase: TEST }
                   data_param { source: "missing" batch_size: 2 } }"""
    )
    result = caffe("summary", "--json", "net")
    assert json.loads(result.out)["layers"][0]["top_shapes"] == [[4, 3, 9, 9]]
    assert "so this is the TRAIN net" in result.err


def test_a_python_layer_is_never_imported(caffe, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("summarised_layer.py").write_text("class Mine: pass")
    layer = 'python_param { module: "summarised_layer" layer: "Mine" }'
    after = """layer { name: "after" type: "InnerProduct" bottom: "loss" top: "z"
               inner_product_param { num_output: 7 } }"""
    Path("net").write_text(NET.replace('"EuclideanLoss"', f'"Python" {layer}') + after)
    result = summary(caffe, "net")
    assert [layer["top_shapes"] for layer in result["layers"]][1:] == [[[1, 1]], None, None]
    assert (result["params"], result["blob_bytes"]) == (1, 12)
    table = caffe("summary", "net").out
    assert ["after", "InnerProduct", "?"] in [line.split() for line in table.splitlines()]
    assert "totals leave out" in table
    assert "summarised_layer" not in sys.modules


def test_a_name_that_the_output_cannot_encode_is_escaped():
    Path("net").write_text('name: "\u7f51" input: "" input_dim: [1, 1, 1, 1]', "utf-8")
    env = {"PYTHONIOENCODING": "ascii"}
    with start_command("summary", "net", env=env, stdout=subprocess.PIPE) as process:
        out, err = process.communicate()
    assert (process.returncode, out.splitlines()[0], err) == (0, "\\u7f51", "")


def test_a_file_whose_only_source_is_for_training(caffe):
    source = 'type: "Input" top: "x" include { phase: TRAIN } input_param { shape { dim: 7 } }'
    Path("train.prototxt").write_text(
        f'layer {{ {source} }} layer {{ type: "ReLU" bottom: "x" top: "y" }}'
    )
    assert "so this is the TRAIN net" in caffe("summary", "train.prototxt").err
    assert "no earlier layer" in caffe("summary", "train.prototxt", "-phase=TEST", status=1).err
