"""The expected clips follow the forks' formulas, worked here with NumPy's indexing."""

import struct
from pathlib import Path

import numpy as np
import pytest

import caffe
from pycaffe_lite.core.errors import CaffeWarning, DataError, DefinitionError
from pycaffe_lite.formats.blobs import write_blob
from tests.data.test_decoders import answers, batches, needs_memfd  # noqa: F401
from tests.support.data_inputs import datum, write_lmdb
from tests.support.data_nets import load, take
from tests.support.small_nets import layer
from tests.support.videos import noise, sliding, write_frames, write_video

FRAMES = noise(12)
#: (C, frames, H, W)
VOLUME = FRAMES.transpose(3, 0, 1, 2).astype(np.float32)


def source(lines, settings, transform="", batch=1):
    Path("list.txt").write_text(lines)
    block = f'video_data_param {{ source: "list.txt" batch_size: {batch} {settings} }}'
    return layer("VideoData", "", "data label", f"{block} transform_param {{ {transform} }}")


def planes(numbers):
    """TSN's stacking: one frame's channels, then the next one's."""
    return VOLUME[:, numbers].swapaxes(0, 1).reshape(-1, 10, 12)


def among(items, candidates):
    """Which candidate each item is."""
    return {[np.array_equal(item, each) for each in candidates].index(True) for item in items}


def test_c3d_counts_a_files_frames_from_0_and_a_folders_from_1(device):
    write_video("my clip.avi", FRAMES)
    write_frames("clip 7", FRAMES, "%06d.jpg")
    text = source(
        "video,start,label\nmy clip.avi,2,5\nclip 7/ 3 6\n", "new_length: 4 sampling_rate: 2",
        "crop_size: 8 mean_value: [1, 2, 3] scale: 0.5", batch=2,
    )  # fmt: skip
    tops = load(text, caffe.TEST).forward()
    expected = (VOLUME[:, 2:10:2, 1:9, 2:10] - np.reshape([1, 2, 3], (3, 1, 1, 1))) / 2
    assert tops["data"].shape == (2, 3, 4, 8, 8)
    assert (tops["data"] == expected).all()
    assert tops["label"].tolist() == [5, 6]


def test_c3d_1_0s_syntax_and_its_mean_of_a_clip(device):
    cv2 = pytest.importorskip("cv2")
    write_frames("a", FRAMES, "%06d.jpg")
    Path("list.txt").write_text("a 1 0")
    mean = np.random.default_rng(1).random((3, 2, 6, 7), np.float32)
    header = bytes([8, 1, 16, 3, 24, 2, 32, 6, 40, 7, 50]) + struct.pack("BB", 0xF0, 7)
    Path("mean").write_bytes(header + mean.tobytes())
    text = """layers { name: "d" type: VIDEO_DATA top: "data" top: "label" image_data_param {
        source: "list.txt" use_image: true %s batch_size: 1 crop_size: 4 mirror: false
        show_data: 0 new_height: 6 new_width: 7 new_length: 2 } }"""
    resized = np.stack([cv2.resize(frame, (7, 6)) for frame in FRAMES[:2]]).transpose(3, 0, 1, 2)
    for setting, value in ('mean_file: "mean"', mean), ("mean_value: 9", np.float32(9)):
        data = load(text % setting, caffe.TEST).forward()["data"]
        assert (data[0] == (resized - value)[:, :, 1:5, 1:5]).all()


def test_a_frames_mean_serves_every_frame():
    write_frames("a", FRAMES, "%06d.jpg")
    write_blob("mean", VOLUME[None, :, 0])
    data = load(source("a 1 0", "new_length: 2", 'mean_file: "mean"')).forward()["data"]
    assert (data[0] == VOLUME[:, :2] - VOLUME[:, :1]).all()


@pytest.mark.parametrize("line", ["a.avi 1", "a 12 1", "a 1"])
def test_temporal_jitter_reaches_every_start_and_a_clip_has_one_crop_and_mirror(line):
    write_video("a.avi", FRAMES)
    write_frames("a", FRAMES, "%06d.jpg")
    settings = "new_length: 5 sampling_rate: 2 use_temporal_jitter: true"
    clips = take(load(source(line, settings, "crop_size: 10 mirror: true", 150)), 1, "data")
    candidates = [
        VOLUME[:, start : start + 10 : 2, :, left : left + 10][..., ::way]
        for start in range(3)
        for left in range(3)
        for way in (1, -1)
    ]
    assert among(clips, candidates) == set(range(18))


def test_random_steps_and_several_labels():
    write_frames("a", FRAMES, "%06d.jpg")
    settings = """new_length: 2 use_sampling_rate_jitter: true max_sampling_rate: 3
        use_multiple_label: true num_of_labels: 4"""
    tops = load(source("a 1 0,3\na 1 2", settings, batch=30)).forward()
    assert among(tops["data"], [VOLUME[:, [0, step]] for step in (1, 2, 3)]) == {0, 1, 2}
    assert tops["label"][:2].tolist() == [[1, 0, 0, 1], [0, 0, 1, 0]]


def test_video_caffe_is_told_by_its_convolution():
    write_video("a.avi", FRAMES)
    write_frames("a", FRAMES, "image_%04d.jpg")
    options = "convolution_param { num_output: 1 kernel_shape { dim: [1, 1, 1] } }"
    text = source("a.avi 2 0\na 2 0", "new_length: 3", batch=2)
    net = load(text + layer("NdConvolution", "data", "c", options))
    net.forward()
    assert (net.blobs["data"].data == VOLUME[:, 1:4]).all()


@pytest.mark.parametrize("line", ["a.avi 12 3", "a.avi 3", "a 12 3"])
def test_tsn_takes_frames_from_each_segment(line):
    write_video("a.avi", FRAMES)
    write_frames("a", FRAMES, "img_%05d.jpg")
    settings = 'num_segments: 2 new_length: 3 modality: RGB name_pattern: "img_%05d.jpg"'
    tops = load(source(line, settings, "mean_value: [1, 2, 3]"), caffe.TEST).forward()
    mean = np.tile([1, 2, 3], 6)[:, None, None]
    assert (tops["data"][0] == planes([2, 3, 4, 8, 9, 10]) - mean).all()
    assert tops["label"].tolist() == [[[[3]]]]
    clips = take(load(source(line, settings, batch=120)), 1, "data")
    candidates = [
        planes([a, a + 1, a + 2, b, b + 1, b + 2]) for a in range(4) for b in range(6, 10)
    ]
    assert among(clips, candidates) == set(range(16))


def test_ecos_order_and_segments_that_are_too_short():
    write_frames("a", FRAMES, "image_%04d.jpg")
    text = source("a 3 0", "num_segments: 2 new_length: 2 modality: RGB length_first: true")
    segment = VOLUME[:, :2].reshape(6, 10, 12)
    assert (load(text).forward()["data"][0] == np.concatenate([segment] * 2)).all()


def test_mirroring_turns_horizontal_flow_round(device):
    for axis, moves in zip("xy", FRAMES.transpose(3, 0, 1, 2)):
        write_frames("a", moves, f"flow_{axis}_%04d.jpg")
    text = source(
        "a 2 0", "new_length: 2 modality: FLOW", "mirror: true is_flow: true mean_value: 100", 20
    )
    plain = planes([0, 1])[[0, 1, 3, 4]]
    mirrored = plain[:, :, ::-1].copy()
    mirrored[::2] = 255 - mirrored[::2]
    assert among(take(load(text), 1, "data"), [plain - 100, mirrored - 100]) == {0, 1}


def test_lrcns_flow_turns_the_red_channel_of_a_record(device):
    image = FRAMES[0].transpose(2, 0, 1)
    write_lmdb("db", [datum(image, 0)])
    options = (
        'data_param { source: "db" batch_size: 20 } transform_param { mirror: true flow: true }'
    )
    mirrored = np.concatenate([image[:2], 255 - image[2:]])[:, :, ::-1]
    assert among(take(load(layer("Data", "", "data", options)), 1, "data"), [image, mirrored]) == {
        0,
        1,
    }


@pytest.mark.parametrize("places", [5, 13])
def test_tsns_scales_and_fixed_crops_are_opencvs_pixels(device, places):
    cv2 = pytest.importorskip("cv2")
    write_frames("a", FRAMES, "image_%04d.jpg")
    transform = f"""crop_size: 12 fix_crop: true more_fix_crop: {places > 5} multi_scale: true
        scale_ratios: [1, 0.75, 0.55] max_distort: 1"""
    text = source(
        "a 2 0", "new_length: 2 modality: RGB new_height: 20 new_width: 29", transform, 300
    )
    whole = np.dstack([cv2.resize(frame, (29, 20)) for frame in FRAMES[:2]])
    grid = [(0, 0), (0, 4), (4, 0), (4, 4), (2, 2), (0, 2), (4, 2), (2, 0), (2, 4)]
    grid += [(1, 1), (1, 3), (3, 1), (3, 3)]
    candidates = {}
    for size in (20, 20), (20, 15), (15, 20), (15, 15), (15, 12), (12, 15), (12, 12):  # 11 is near
        for top, left in np.subtract((20, 29), size) // 4 * grid[:places]:
            part = whole[top : top + size[0], left : left + size[1]]
            crop = np.stack(
                [cv2.resize(plane.copy(), (12, 12)) for plane in part.transpose(2, 0, 1)]
            )
            candidates[crop.astype(np.float32).tobytes()] = size
    seen = {clip.tobytes() for clip in take(load(text), 1, "data")}
    assert {candidates[clip] for clip in seen} == set(candidates.values())
    assert len(seen) > 0.9 * len(candidates)


def test_training_passes_over_a_short_video_and_testing_does_not():
    write_video("short.avi", FRAMES[:3])
    write_video("long.avi", FRAMES)
    text = source("short.avi 1\nlong.avi 2", "new_length: 4 use_temporal_jitter: true", batch=2)
    with pytest.warns(CaffeWarning, match=r"list\.txt:1: short\.avi has 3 frames"):
        net = load(text)
    assert take(net, 1).tolist() == [2, 2]
    with pytest.raises(DataError, match=r"short\.avi has 3 frames, too few"):
        load(text, caffe.TEST)


@pytest.mark.parametrize(
    ("line", "settings", "problem"),
    [
        ("cut.avi 0 1", "", r"the video cut\.avi cannot be decoded"),
        ("none.avi 0 1", "", r"none\.avi does not exist"),
        ("a.avi 11 1", "new_length: 2", r"a\.avi has 12 frames, and frame 13 is asked for"),
        ("a.avi -1 1", "", "starts before the video"),
        ("a 13 1", "", r"000013\.jpg does not exist"),
        ("a.avi 1", "", "is not `path first_frame label`"),
        ("a.avi 0 1 2", "", "does not exist"),
        ("a.avi 0 7", "use_multiple_label: true", "check num_of_labels"),
    ],
)
def test_bad_data_is_named_with_its_line(line, settings, problem):
    write_video("a.avi", FRAMES)
    write_frames("a", FRAMES, "%06d.jpg")
    Path("cut.avi").write_bytes(Path("a.avi").read_bytes()[:-2000])
    with pytest.raises(DataError, match=rf"list\.txt:2: .*{problem}"):
        load(source(f"a.avi 0 0\n{line}", settings, batch=2)).forward()


@pytest.mark.parametrize(
    ("settings", "transform", "problem"),
    [
        ('name_pattern: "%s.jpg" modality: RGB', "", "name_pattern needs %d"),
        ('name_pattern: "%d.jpg"', "", "name_pattern needs %c"),
        ("num_segments: 0", "", "num_segments"),
        ("new_length: 2", "mean_value: [1, 2]", "one for each of a frame's 3"),
        ("num_segments: 2 use_image: true", "", "mixes the settings"),
        ("modality: RGB", "multi_scale: true", "set crop_size"),
    ],
)
def test_bad_settings(settings, transform, problem):
    with pytest.raises(DefinitionError, match=problem):
        load(source("a 1 0", settings, transform))


#: C3D tells which way a pattern moves, and TSN which of two patterns it is.
NETS = {
    "c3d": (
        "new_length: 4 use_temporal_jitter: true",
        "",
        layer(
            "Convolution3D", "data", "c",
            """convolution3d_param { num_output: 16 kernel_size: 5 kernel_depth: 3 stride: 2
            weight_filler { type: "xavier" } }""",
        ),
    ),
    "tsn": (
        "num_segments: 3 modality: RGB",
        "mirror: true fix_crop: true multi_scale: true",
        layer("Reshape", "data", "frames", "reshape_param { shape { dim: [-1, 3, 12, 12] } }")
        + layer(
            "Convolution", "frames", "each",
            'convolution_param { num_output: 8 kernel_size: 12 weight_filler { type: "xavier" } }',
        )
        + layer("Reshape", "each", "all", "reshape_param { shape { dim: [-1, 1, 3, 8] } }")
        + layer("Pooling", "all", "c", "pooling_param { pool: AVE kernel_h: 3 kernel_w: 1 }"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", NETS)
def test_a_small_net_learns_from_videos_and_resumes_exactly(name):
    settings, transform, body = NETS[name]
    for label in (0, 1):
        frames = sliding(12, step=6 * label - 3) if name == "c3d" else sliding(12, seed=label)
        write_video(f"{label}.mp4", frames, "libx264", g="4")
    settings += " new_height: 16 new_width: 16 shuffle: true"
    transform += " crop_size: 12 mean_value: 128 scale: 0.02"
    Path("net.prototxt").write_text(
        source("0.mp4 0\n1.mp4 1", settings, transform, batch=4)
        + body
        + layer("ReLU", "c", "r")
        + layer("InnerProduct", "r", "s", "inner_product_param { num_output: 2 }")
        + layer("SoftmaxWithLoss", "s label", "loss")
    )
    Path("solver.prototxt").write_text(
        """net: "net.prototxt" type: "Adam" momentum: 0.9 base_lr: 0.01 lr_policy: "fixed"
        max_iter: 40 snapshot: 30 snapshot_prefix: "run" random_seed: 1"""
    )

    def losses(solver, count):
        return [solver.step(1) or solver.net.blobs["loss"].data.item() for _ in range(count)]

    whole = losses(caffe.get_solver("solver.prototxt"), 40)
    assert np.mean(whole[-10:]) < whole[0] / 3
    resumed = caffe.get_solver("solver.prototxt")
    resumed.restore("run_iter_30.solverstate")
    assert losses(resumed, 10) == whole[30:]


@needs_memfd
def test_decoding_processes_give_the_clips_that_threads_do(request, monkeypatch):
    write_video("a.avi", FRAMES)
    write_frames("a", FRAMES, "%06d.jpg")
    settings = "new_length: 3 use_temporal_jitter: true new_height: 9 new_width: 9"
    text = source("a.avi 1\na 2", settings, "crop_size: 8 mirror: true", batch=6)
    with monkeypatch.context() as patch:
        patch.setenv("PYCAFFE_LITE_DISABLE", "decoders")
        expected = batches(text, 3)
    by_processes = request.getfixturevalue("answers")
    np.testing.assert_equal(batches(text, 3), expected)
    assert by_processes
    assert all(by_processes)
