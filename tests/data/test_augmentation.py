"""`transform_param`'s fields from the forks, beside OpenCV doing what the forks ask of it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite.backends import runtime
from pycaffe_lite.core.errors import CaffeWarning, DataError, DefinitionError
from pycaffe_lite.core.randomness import set_random_seed
from pycaffe_lite.data import cache, packing
from pycaffe_lite.data.augmentation import Distortion, distort
from pycaffe_lite.data.sampling import Place
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.blobs import write_blob
from tests.support.data_cases import TEST, TRAIN, data, image_data
from tests.support.data_inputs import datum, noise, oriented, saved, write_lmdb
from tests.support.data_nets import load

cv2 = pytest.importorskip("cv2")

SIZES = [(37, 53), (61, 40), (48, 48), (20, 90)]
IMAGES = [noise(*size, 3) for size in SIZES]
MODES = {
    "LINEAR": (cv2.INTER_LINEAR, 0),
    "NEAREST": (cv2.INTER_NEAREST, 0),
    "CUBIC": (cv2.INTER_CUBIC, 1),
    "LANCZOS4": (cv2.INTER_LANCZOS4, 1),
    "AREA": (cv2.INTER_AREA, 1),
}
ROOT = 'root_folder: "images/"'
SIZE = f"{ROOT} new_height: 50 new_width: 44"
JITTER = """distort_param {
  brightness_prob: 0.5 brightness_delta: 32 contrast_prob: 0.5 contrast_lower: 0.5
  contrast_upper: 1.5 hue_prob: 0.5 hue_delta: 18 saturation_prob: 0.5 saturation_lower: 0.5
  saturation_upper: 1.5 random_order_prob: 0.3 }"""
RESIZED_CROP = "random_aspect_ratio_param { min_area_ratio: 0.08 aspect_ratio_change: 0.75 }"
EVERY_MODE = " ".join(f"interp_mode: {name}" for name in MODES)
RECIPES = [
    "crop_size: 16 mirror: true mean_value: [104, 117, 123] scale: 0.017",
    f"crop_size: 24 mirror: true {RESIZED_CROP} {JITTER}",
    f"crop_h: 18 crop_w: 30 crop_padding: 6 max_rotation_angle: 25 {JITTER}",
    f"resize_param {{ height: 31 width: 29 {EVERY_MODE} }} mirror: true",
    "resize_param { height: 30 width: 30 resize_mode: FIT_LARGE_SIZE_AND_PAD pad_mode: MIRRORED }",
    "crop_size: 16 random_resize_param { min_size: 17 max_size: 70 } max_rotation_angle: 180",
    "crop_size: 16 img_rand_resize_lower: 16 img_rand_resize_upper: 60 allow_upscale: true",
]


@pytest.fixture(autouse=True)
def _images():
    write_images(IMAGES)


def write_images(images):
    Path("images").mkdir(exist_ok=True)
    for index, pixels in enumerate(images):
        Image.fromarray(pixels[:, :, ::-1]).save(f"images/{index}.png")
    Path("list.txt").write_text("".join(f"{i}.png {i}\n" for i in range(len(images))))


def batches(text, count=1, phase=TRAIN):
    """(N, H, W, C), from the same seed each time."""
    set_random_seed(7)
    net = load(text, phase)
    return np.concatenate([net.forward()["data"].copy() for _ in range(count)]).transpose(
        0, 2, 3, 1
    )


def places():
    """A 60x80 image whose pixels hold their own row and column."""
    write_images([np.dstack([*np.mgrid[:60, :80], np.full((60, 80), 255)]).astype(np.uint8)])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(13, 17), (100, 131)])
def test_each_interpolation_is_opencvs(device, mode, size):
    flag, levels = MODES[mode]
    resize = f"resize_param {{ height: {size[0]} width: {size[1]} interp_mode: {mode} }}"
    expected = [cv2.resize(image, size[::-1], interpolation=flag) for image in IMAGES]
    np.testing.assert_allclose(batches(image_data("list.txt", 4, resize)), expected, 0, levels)


@pytest.mark.parametrize(
    ("mode", "border"),
    [
        ("CONSTANT", cv2.BORDER_CONSTANT),
        ("MIRRORED", cv2.BORDER_REFLECT101),
        ("REPEAT_NEAREST", cv2.BORDER_REPLICATE),
    ],
)
def test_fitting_inside_pads_as_opencv_does(device, mode, border):
    resize = f"""resize_param {{ height: 32 width: 40 resize_mode: FIT_LARGE_SIZE_AND_PAD
                                 pad_mode: {mode} pad_value: [1, 2, 3] }}"""
    found = batches(image_data("list.txt", 4, resize))
    for item, image, (height, width) in zip(found, IMAGES, [(27, 40), (32, 20), (32, 32), (8, 40)]):
        top, left = (32 - height) // 2, (40 - width) // 2
        sides = top, 32 - height - top, left, 40 - width - left
        small = cv2.resize(image, (width, height))
        np.testing.assert_array_equal(
            item, cv2.copyMakeBorder(small, *sides, border, value=(1, 2, 3))
        )


@pytest.mark.parametrize(
    "resize",
    [
        "resize_param { height: 18 width: 18 resize_mode: FIT_SMALL_SIZE }",
        "random_resize_param { min_size: 18 max_size: 18 }",
    ],
)
def test_the_shorter_side_and_a_central_crop(device, resize):
    found = batches(image_data("list.txt", 4, f"crop_h: 12 crop_w: 16 {resize}"), phase=TEST)
    for item, image, (height, width) in zip(
        found, IMAGES, [(18, 25), (27, 18), (18, 18), (18, 81)]
    ):
        small = cv2.resize(image, (width, height))
        np.testing.assert_array_equal(
            item, small[(height - 12) // 2 :, (width - 16) // 2 :][:12, :16]
        )


@pytest.mark.parametrize(
    ("more", "size", "flag"),
    [
        ("img_rand_resize_lower: 18 img_rand_resize_upper: 18", (18, 26), cv2.INTER_NEAREST),
        ("img_rand_resize_lower: 74 img_rand_resize_upper: 74", (37, 53), cv2.INTER_NEAREST),
        (
            "rand_resize_ratio_lower: 2 rand_resize_ratio_upper: 2 allow_upscale: true",
            (37, 74),
            cv2.INTER_CUBIC,
        ),
    ],
)
def test_nvcaffe_shrinks_by_nearest_and_enlarges_only_if_allowed(more, size, flag):
    expected = cv2.resize(IMAGES[0], size[::-1], interpolation=flag)
    found = batches(image_data("list.txt", 1, more))[0]
    np.testing.assert_allclose(found, expected, 0, flag == cv2.INTER_CUBIC)


@pytest.mark.parametrize(
    "by", [{"brightness": -20.3}, {"late_contrast": 1.37}, {"saturation": 0.6}, {"hue": 17.2}]
)
def test_each_change_of_colour_is_the_ssd_forks(by):
    image, ((name, amount),) = noise(200, 200, 3), by.items()
    if name in ("saturation", "hue"):
        hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV).astype(np.float32)
        hsv = hsv * (1, amount, 1) if name == "saturation" else hsv + np.array([amount, 0, 0])
        expected = cv2.cvtColor(np.rint(hsv).astype(np.uint8), cv2.COLOR_HSV2BGR)
    else:
        factor, offset = (1, amount) if name == "brightness" else (amount, 0)
        expected = cv2.addWeighted(image, factor, image, 0, offset)
    amounts = Distortion(*np.float32(Distortion(**by)))
    found = np.dstack(distort(list(np.float32(image).transpose(2, 0, 1)), amounts))
    np.testing.assert_allclose(found, expected, 0, 1)
    assert abs(found - image).mean() > 10


def test_a_rotation_is_about_the_crops_centre_and_reads_beyond_it():
    net = load(image_data("list.txt", 1, "crop_h: 37 crop_w: 53 max_rotation_angle: 30"))
    images, _ = net.layers[0].next_batch()
    angle = np.degrees(np.arctan2(*images.pixels.turns[0][::-1]))
    turn = cv2.getRotationMatrix2D((26, 18), float(angle), 1)
    expected = cv2.warpAffine(np.float32(IMAGES[0]), turn, (53, 37))
    # OpenCV rounds places to 1/32 of a pixel.
    np.testing.assert_allclose(images.pixels[0].transpose(1, 2, 0), expected, 0, 8)
    places()
    text = image_data("list.txt", 100, "crop_size: 20 max_rotation_angle: 30")
    found = batches(text)
    whole = found[(found[..., 2] == 255).all(axis=(1, 2))]
    angles = np.degrees(np.arcsin((whole[:, 0, -1, 0] - whole[:, 0, 0, 0]) / 19))
    assert len(whole) > 50
    assert -30.1 < angles.min() < -25
    assert 25 < angles.max() < 30.1
    assert (batches(text, phase=TEST)[..., 0] == np.arange(20, 40)[:, None]).all()


def test_a_random_resized_crop_keeps_to_its_areas_and_proportions():
    places()
    settings = RESIZED_CROP.replace("}", "resize_param { interp_mode: NEAREST } }")
    found = batches(image_data("list.txt", 400, f"crop_size: 80 {settings}"))
    height, width = (np.ptp(found[..., axis], axis=(1, 2)) + 1 for axis in (0, 1))
    area, aspect = height * width / 4800, np.maximum(height / width, width / height)
    assert 0.07 < area.min() < 0.1
    assert area.max() > 0.9
    assert 1.7 < aspect.max() < 16 / 9 + 0.1
    assert (found[:, 0, 0, :2].min(), *found[:, -1, -1, :2].max(axis=0)) == (0, 59, 79)


def test_padded_crops_take_every_shift_and_the_mean_stays_put(device):
    image, mean = noise(3, 8, 8) | 1, np.float32(noise(1, 3, 8, 8, seed=1))
    write_lmdb("db", [datum(image)])
    write_blob("mean", mean)
    text = data("db", 300, 'crop_size: 8 crop_padding: 2 mean_file: "mean"')
    padded = np.pad(image, ((0, 0), (2, 2), (2, 2)))
    shifts = {(padded[:, y:, x:][:, :8, :8] - mean[0]).tobytes() for y, x in np.ndindex(5, 5)}
    assert {item.transpose(2, 0, 1).tobytes() for item in batches(text)} == shifts
    assert (batches(text, phase=TEST).transpose(0, 3, 1, 2) == image - mean).all()


@pytest.mark.parametrize("shrinking", [0, 1000])
@pytest.mark.parametrize("recipe", RECIPES)
def test_large_photographs_are_cut_down_at_once_to_the_same_pixels(recipe, shrinking, monkeypatch):
    text = image_data("list.txt", 24, recipe)
    expected = batches(text)
    monkeypatch.setattr(packing, "_MOST_BYTES", 0)
    monkeypatch.setattr(packing, "_MOST_SHRINKING", shrinking)
    np.testing.assert_array_equal(batches(text), expected)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("kind", ["files", "gray", "encoded", "raw"])
def test_a_gpu_gives_the_cpus_very_pixels(gpu, recipe, kind):
    text = image_data("list.txt", 24, recipe, SIZE)
    if kind == "gray":
        text = image_data(
            "list.txt", 24, recipe.replace("104, 117, ", ""), f"{ROOT} is_color: false"
        )
    elif kind != "files":
        files = [saved(Image.fromarray(i), "JPEG", exif=oriented(7)) for i in IMAGES]
        encoded = [pb.Datum(data=file, encoded=True) for file in files]
        write_lmdb("db", encoded if kind == "encoded" else [datum(noise(3, 40, 30))])
        text = data("db", 24, f"{recipe} force_color: true")
    found = batches(text, 12)
    runtime.set_mode_cpu()
    np.testing.assert_array_equal(found, batches(text, 12))


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_item_depends_on_the_seed_and_its_position_alone(recipe):
    expected = batches(image_data("list.txt", 12, recipe))
    np.testing.assert_array_equal(batches(image_data("list.txt", 3, recipe), 4), expected)
    set_random_seed(7)
    seed = load(image_data("list.txt", 4, recipe)).layers[0].seed
    resumed = load(image_data("list.txt", 4, recipe))
    resumed.layers[0].seek(Place(seed, 8))
    np.testing.assert_array_equal(resumed.forward()["data"].transpose(0, 2, 3, 1), expected[8:])


@pytest.mark.parametrize("recipe", RECIPES[:3])
def test_the_cache_changes_nothing_and_spares_the_files(recipe):
    expected = batches(image_data("list.txt", 4, recipe, SIZE), 90)
    set_random_seed(7)
    net = load(image_data("list.txt", 4, recipe, f"{SIZE} cache: true"))
    # Batches that were begun before the first was done still read the files.
    found = [net.forward()["data"].copy() for _ in range(83)]
    for file in Path("images").glob("*.png"):
        file.unlink()
    found += [net.forward()["data"].copy() for _ in range(7)]
    np.testing.assert_array_equal(np.concatenate(found).transpose(0, 2, 3, 1), expected)


def test_a_full_cache_says_so_once_and_takes_no_more():
    files = [saved(Image.fromarray(noise(300, 400, 3, seed=i)), "JPEG") for i in range(5)]
    write_lmdb("db", [pb.Datum(data=file, encoded=True, label=i) for i, file in enumerate(files)])
    expected = batches(data("db", 5, "crop_size: 9"), 6)
    with pytest.warns(CaffeWarning, match=r"full at 2 images \(1 MiB\).*cache_mib") as caught:
        found = batches(data("db", 5, "crop_size: 9", "cache: true cache_mib: 1"), 6)
    assert len(caught) == 1
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("crop_h: 4", "set both crop_h and crop_w"),
        ("crop_h: 4 crop_w: 5 crop_size: 4", "not both"),
        ("resize_param { height: 4 }", r"width is 0; use 1\.\."),
        ("resize_param { height: 60000 width: 60000 }", "a resized image would have"),
        ("distort_param { contrast_prob: 1 contrast_lower: 2 }", "contrast_upper is 0; use 2"),
        ("distort_param { hue_prob: 50 }", r"hue_prob is 50; use 0\.\.1"),
        ("random_aspect_ratio_param {}", "set crop_size"),
        ("img_rand_resize_lower: 8", "img_rand_resize_upper is 0"),
        ("max_rotation_angle: nan", "max_rotation_angle is nan"),
    ],
)
def test_impossible_settings_are_refused_with_their_line(transform, message):
    with pytest.raises(DefinitionError, match=r"net\.prototxt:\d+: .*" + message):
        load(image_data("list.txt", 2, transform))


def test_floats_are_not_augmented():
    write_lmdb("db", [datum(np.ones((1, 4, 4), np.float32))])
    with pytest.raises(DataError, match="only bytes can be resized"):
        load(data("db", 1, "crop_padding: 1"))


def test_a_card_gets_the_cached_images_from_several_slabs(any_gpu, monkeypatch):
    monkeypatch.setattr(cache, "_FIRST_SLAB_BYTES", 3000)
    recipe = "crop_size: 9 mirror: true"
    found = batches(image_data("list.txt", 4, recipe, f"{ROOT} cache: true"), 7)
    runtime.set_mode_cpu()
    np.testing.assert_equal(found, batches(image_data("list.txt", 4, recipe, ROOT), 7))
