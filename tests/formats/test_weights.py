"""Weights and solver states, binary and HDF5."""

import json
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import caffe
from pycaffe_lite.core.errors import FormatError
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats import wire
from pycaffe_lite.formats.blobs import StoredBlob, to_proto
from pycaffe_lite.formats.definitions import read_binary_net
from pycaffe_lite.formats.solver_state import StoredState, read_state, write_state
from pycaffe_lite.formats.weights import read_weights, write_weights, write_weights_hdf5
from tests.support import format_cases
from tests.support.format_cases import GOLDEN

PARAMS = json.loads((GOLDEN / "params.json").read_text())
WEIGHTS, STATE = GOLDEN / "caffe_iter_2.caffemodel", GOLDEN / "caffe_iter_2.solverstate"
BLOB = StoredBlob((2,), np.float32([1, 2]))


def values_of(path):
    return [
        (layer.name, {i: blob.data.tolist() for i, blob in layer.by_position().items()})
        for layer in read_weights(path).layers
    ]


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_reads_real_caffes_weights_whatever_their_name(suffix, tmp_path):
    path = shutil.copy(f"{WEIGHTS}{suffix}", tmp_path / "file")
    expected = {"data": {}, "loss": {}} | {k: dict(enumerate(v)) for k, v in PARAMS.items()}
    if suffix:
        del expected["second %2F"][0]  # a borrowed blob is stored under its owner only
    assert dict(values_of(path)) == expected
    assert read_weights(path).hdf5 == bool(suffix)
    net = caffe.Net(format_cases.NET, caffe.TRAIN, weights=path)
    assert format_cases.params_of(net) == PARAMS
    assert net.params["first"][1].diff.all()


def test_real_caffes_two_kinds_of_state_agree():
    binary, hdf5 = read_state(STATE), read_state(f"{STATE}.h5")
    expected = pb.SolverState.FromString(STATE.read_bytes())
    for state, name in ((binary, WEIGHTS.name), (hdf5, f"{WEIGHTS.name}.h5")):
        assert (state.iteration, state.learned_net, state.current_step) == (2, name, 1)
        assert [to_proto(blob.data) for blob in state.history] == list(expected.history)


def test_writes_what_real_caffe_wrote(tmp_path):
    write_state(tmp_path / "state", read_state(STATE))
    assert (tmp_path / "state").read_bytes() == STATE.read_bytes()
    net = pb.NetParameter.FromString(WEIGHTS.read_bytes())
    blobs = [layer.blobs for layer in read_weights(WEIGHTS).layers]
    write_weights(tmp_path / "weights", net.name, zip(net.layer, blobs))
    assert pb.NetParameter.FromString((tmp_path / "weights").read_bytes()) == net


@pytest.mark.parametrize(("kind", "suffix"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_real_caffe_resumes_from_our_files(kind, suffix, reference_caffe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solver = format_cases.adam_solver(caffe, kind)
    solver.step(2)
    solver.snapshot()
    solver.step(1)
    script = (
        f"import caffe, json, sys; sys.path.append({str(Path(format_cases.__file__).parent)!r})\n"
        "import format_cases; solver = caffe.get_solver('solver.prototxt')\n"
        f"solver.restore('caffe_iter_2.solverstate{suffix}'); solver.step(1)\n"
        "print(json.dumps(format_cases.params_of(solver.net)))"
    )
    command = [reference_caffe / "bin" / "python", "-B", "-c", script]
    theirs = json.loads(subprocess.check_output(command, env=format_cases.quiet_environment()))
    for name, blobs in solver.net.params.items():
        for ours, values in zip(blobs, theirs[name], strict=True):
            np.testing.assert_allclose(ours.data, values, atol=1e-6)


@pytest.mark.parametrize("generation", ["v0", "v1"])
def test_old_generations(generation, tmp_path):
    layer = {
        "name": "a",
        "blobs": [{"num": 1, "channels": 1, "height": 1, "width": 1, "data": [7]}],
    }
    old = {"layer": layer | {"type": "conv"}, "top": ["t"]} if generation == "v0" else layer
    (tmp_path / "w").write_bytes(pb.NetParameter(layers=[old], input=["x"]).SerializeToString())
    assert values_of(tmp_path / "w") == [("a", {0: [[[[7]]]]})]
    assert read_weights(tmp_path / "w").layers[0].blobs[0].fits((1,))
    assert read_binary_net(tmp_path / "w").message.layer[0].blobs[0].data == [7]


def test_a_forks_fields_do_not_get_in_the_way(tmp_path):
    layer = pb.LayerParameter(name="a", blobs=[to_proto(BLOB.data)]).SerializeToString()
    not_an_embed_param = wire.nested(137, [b"\xff\xff"])
    not_a_parameter_param = b"\x88\x09\x01"
    pieces = wire.nested(100, [layer, *not_an_embed_param, not_a_parameter_param])
    (tmp_path / "w").write_bytes(b"\x58\x01" + b"".join(pieces))  # NVCaffe's forward type first
    assert values_of(tmp_path / "w") == [("a", {0: [1, 2]})]


@pytest.mark.parametrize("name", ["#net", "n" * 35, "n" * 60, "<html>", "n" * 5000])
def test_weights_are_not_taken_for_text(name, tmp_path):
    write_weights(tmp_path / "w", name, [(pb.LayerParameter(name="a"), [BLOB])])
    assert values_of(tmp_path / "w") == [("a", {0: [1, 2]})]


def test_a_name_in_an_old_encoding_matches_its_prototxt(tmp_path):
    layer = pb.LayerParameter(name="caf?").SerializeToString().replace(b"?", b"\xe9")
    (tmp_path / "w").write_bytes(b"".join(wire.nested(100, [layer])))
    assert values_of(tmp_path / "w") == [("caf\u00e9", {})]


def test_reading_and_writing_copy_nothing(tmp_path):
    values = np.ones(4_000_000, np.float32)
    tracemalloc.start()
    try:
        write_weights(
            tmp_path / "w", "", [(pb.LayerParameter(), [StoredBlob(values.shape, values)])]
        )
        writing = tracemalloc.get_traced_memory()[1]
        read_weights(tmp_path / "w")
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert writing < 0.1 * values.nbytes
    assert reading < 1.1 * values.nbytes


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "the file is empty"),
        (bytes(9999), "filled with zeros"),
        (WEIGHTS.read_bytes()[:300], "ends early, at byte 300; copy or download it again"),
        (WEIGHTS.read_bytes()[:9], "holds no layers"),
        (WEIGHTS.read_bytes()[:300].ljust(2000, b"\0"), "the file is damaged"),
        (Path(f"{WEIGHTS}.h5").read_bytes()[:3000], "HDF5 file is damaged or ends early"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "run `git lfs pull`"),
        (b"\n\n\n<!DOCTYPE html>\n<html>", "a web page .* the download failed"),
        (b"PK\x03\x04\x14\x00", "zip archive"),
        (format_cases.NET.encode(), "the arguments look swapped"),
        (b"\n\n" + format_cases.NET.encode(), "the arguments look swapped"),
        (STATE.read_bytes(), "a solver state .* 'caffe_iter_2.caffemodel'"),
        (Path(f"{STATE}.h5").read_bytes(), "a solver state .* 'caffe_iter_2.caffemodel.h5'"),
        (to_proto(BLOB.data).SerializeToString(), "such as a mean"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_given_as_weights(content, says, tmp_path):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(FormatError, match=says) as caught:
        read_weights(tmp_path / "w")
    assert caught.value.where.file == str(tmp_path / "w")


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_weights_given_as_a_state(suffix):
    with pytest.raises(FormatError, match="these are weights, so use -weights"):
        read_state(f"{WEIGHTS}{suffix}")


@pytest.mark.parametrize(("path", "read"), [(WEIGHTS, read_weights), (STATE, read_state)])
def test_any_damage_is_refused_or_harmless(path, read, tmp_path):
    rng, content, refused = np.random.default_rng(0), path.read_bytes(), 0
    for _ in range(300):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        (tmp_path / "file").write_bytes(damaged[: rng.choice([None, rng.integers(len(content))])])
        try:
            read(tmp_path / "file")
        except FormatError:
            refused += 1
    assert refused > 150


def test_any_layer_name_survives_hdf5(tmp_path):
    names = ["a", "a/0", "a%2F0", "/", "../b", "", ".", "a", "\u4e2d", "a\0b"]
    blobs = [StoredBlob((), np.float32(i), np.float32(-i)) for i in range(len(names))]
    write_weights_hdf5(tmp_path / "w", [(name, {1: blob}) for name, blob in zip(names, blobs)])
    stored = sorted(values_of(tmp_path / "w"), key=lambda layer: layer[1][1])
    assert stored == [(name, {1: i}) for i, name in enumerate(names)]
    assert all(
        b.diff == -b.data for layer in read_weights(tmp_path / "w").layers for b in layer.blobs
    )


def test_nested_hdf5_groups_are_names_with_slashes(tmp_path):
    with h5py.File(tmp_path / "w", "w") as file:
        file["data/conv/0"], file["data/conv/bn/0"], file["data/a/b/0"] = [1], [2.0], [3]
    assert dict(values_of(tmp_path / "w")) == {
        "conv": {0: [1]},
        "conv/bn": {0: [2]},
        "a/b": {0: [3]},
    }


def _virtual(file, other):
    layout = h5py.VirtualLayout((1,), "f4")
    layout[:] = h5py.VirtualSource(other, "data/a/0", (1,))
    file.create_virtual_dataset("data/a/0", layout)


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda f, other: f.update({"data": h5py.ExternalLink(other, "data")}), "is a link"),
        (
            lambda f, other: f.update({"data/a/0": h5py.ExternalLink(other, "data/a/0")}),
            "is a link",
        ),
        (lambda f, other: f.update({"data/a": h5py.SoftLink("/elsewhere")}), "is a link"),
        (lambda f, other: f.create_dataset("data/a/0", (1,), "f4", external=other), "is a link"),
        (_virtual, "is a link"),
        (lambda f, _: f.update({"data/a": f.create_group("data")}), "linked to each other"),
        (lambda f, _: f.create_dataset("data/a/0", (10**9,), "f4"), "holds only 0 bytes"),
        (lambda f, _: f.update({"data/a/0": "text"}), "not an array of numbers"),
        (lambda f, _: f.update({"data": [1], "label": [1]}), "it has no data/<layer>"),
    ],
)
def test_hdf5_files_that_are_refused(build, says, tmp_path):
    write_weights_hdf5(tmp_path / "other", [("a", {0: StoredBlob((1,), np.float32([5]))})])
    with h5py.File(tmp_path / "w", "w") as file:
        build(file, str(tmp_path / "other"))
    with pytest.raises(FormatError, match=says):
        read_weights(tmp_path / "w")


@pytest.mark.parametrize("hdf5", [False, True])
@pytest.mark.parametrize("learned_net", ["", "caf\u00e9 1/w.caffemodel"])
def test_a_state_round_trips(learned_net, hdf5, tmp_path):
    history = [StoredBlob((1,), np.float32([i])) for i in range(12)]
    write_state(tmp_path / "s", StoredState(70_000, learned_net, 3, history), hdf5)
    state = read_state(tmp_path / "s")
    assert (state.iteration, state.learned_net, state.current_step) == (70_000, learned_net, 3)
    assert [blob.data[0] for blob in state.history] == list(range(12))


def test_published_weights_read_as_protobuf_reads_them(shared):
    paths = sorted(shared.glob("zoo/*/*.caffemodel"))
    assert len(paths) > 5
    for path in paths:
        layers = read_binary_net(path).message.layer
        expected = [(layer.name, list(blob.data)) for layer in layers for blob in layer.blobs]
        stored = read_weights(path).layers
        assert [(s.name, b.data.ravel().tolist()) for s in stored for b in s.blobs] == expected
