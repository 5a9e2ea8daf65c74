"""Small data sets of drawn boxes, and settings to read them with.

Real Caffe's Python imports this too, so it needs only NumPy and Pillow.
"""

from pathlib import Path

import numpy as np
from PIL import Image

#: Each class is a box filled with its colour, which is blue, green and red.
COLOURS = {"blue": (230, 20, 20), "green": (20, 230, 20), "red": (20, 20, 230)}
GROUND = 60
MEAN = "mean_value: [104, 117, 123]"


def random_scenes(count, seed=0, sides=(40, 65), most=3):
    """Each is a height, a width and its objects: a name, a box in pixels, and if it is difficult.

    An image's objects stand in separate columns.
    """
    rng, scenes = np.random.RandomState(seed), []
    for _ in range(count):
        height, width = rng.randint(*sides, size=2).tolist()
        columns, objects = rng.randint(1, most + 1), []
        for column in range(columns):
            room = width // columns
            across, down = rng.randint(room * 2 // 3, room), rng.randint(height // 3, height - 2)
            left, top = column * room + rng.randint(room - across), rng.randint(height - down)
            box = [left, top, left + across, top + down]
            objects.append((rng.choice(list(COLOURS)), box, int(rng.rand() < 0.2)))
        scenes.append((height, width, objects))
    return scenes


def xml_text(height, width, objects):
    lines = ["<annotation>", f"<size><width>{width}</width><height>{height}</height></size>"]
    for name, box, difficult in objects:
        edges = "".join(f"<{t}>{n}</{t}>" for t, n in zip(("xmin", "ymin", "xmax", "ymax"), box))
        lines.append(
            f"<object><name>{name}</name><difficult>{difficult}</difficult>"
            f"<bndbox>{edges}</bndbox></object>"
        )
    return "\n".join([*lines, "</annotation>", ""])


def write_set(scenes, name="set", extension="png"):
    """Writes NAME/, NAME.txt, NAME_sizes.txt and labelmap.prototxt in the working folder."""
    Path(name).mkdir()
    for index, (height, width, objects) in enumerate(scenes):
        pixels = np.full((height, width, 3), GROUND, np.uint8)
        for kind, (left, top, right, bottom), _ in objects:
            pixels[top:bottom, left:right] = COLOURS[kind]
        Image.fromarray(pixels[:, :, ::-1]).save(f"{name}/{index}.{extension}", quality=95)
        Path(f"{name}/{index}.xml").write_text(xml_text(height, width, objects))
    Path(f"{name}.txt").write_text(
        "".join(f"{i}.{extension} {i}.xml\n" for i in range(len(scenes)))
    )
    sizes = (f"{index} {height} {width}\n" for index, (height, width, _) in enumerate(scenes))
    Path(f"{name}_sizes.txt").write_text("".join(sizes))
    items = enumerate(["background", *COLOURS])
    text = "".join(f'item {{ name: "{kind}" label: {label} }}\n' for label, kind in items)
    Path("labelmap.prototxt").write_text(text)


def converter_flags(name="set", more="-encoded"):
    flags = f"-anno_type=detection -label_map_file=labelmap.prototxt {more}"
    return [*flags.split(), f"{name}/", f"{name}.txt", f"{name}_db"]


def source_text(transform, settings="", batch=4, name="set", data=""):
    return f"""layer {{
      name: "data" type: "AnnotatedData" top: "data" top: "label"
      transform_param {{ {transform} }} annotated_data_param {{ {settings} }}
      data_param {{ source: "{name}_db" backend: LMDB batch_size: {batch} {data} }} }}\n"""


def resizing(height, width, more=""):
    return f"resize_param {{ height: {height} width: {width} {more} }}"


def sampler(constraint, more="max_sample: 1 max_trials: 50"):
    return (
        "batch_sampler { sampler { min_scale: 0.3 min_aspect_ratio: 0.5 max_aspect_ratio: 2 } "
        f"sample_constraint {{ {constraint} }} {more} }} "
    )


CENTRES = "emit_constraint { emit_type: CENTER }"
EXPANSION = "expand_param { prob: 0.5 max_expand_ratio: 3 }"
SSD_SAMPLERS = (
    "batch_sampler { max_sample: 1 max_trials: 1 } "
    + "".join(sampler(f"min_jaccard_overlap: {least}") for least in (0.1, 0.3, 0.5, 0.7, 0.9))
    + sampler("max_jaccard_overlap: 1")
)
_PADDED = "resize_mode: FIT_LARGE_SIZE_AND_PAD pad_value: 7"
#: By name, a `transform_param` that makes no random choice in TEST, and the batch size.
FIXED = {
    "warp": (f"{resizing(20, 28)} {MEAN} scale: 0.5", 4),
    "letterbox": (resizing(24, 24, _PADDED), 4),
    "cover": (resizing(20, 24, "resize_mode: FIT_SMALL_SIZE height_scale: 10 width_scale: 16"), 1),
    "centres": (f"{resizing(30, 30)} crop_h: 20 crop_w: 12 {CENTRES}", 4),
    "overlaps": ("crop_size: 24 emit_constraint { emit_type: MIN_OVERLAP emit_overlap: 0.3 }", 4),
}
#: By name, a `transform_param` and an `annotated_data_param` that do.
RANDOM = {
    "ssd": (f"{resizing(24, 24)} {MEAN} mirror: true {EXPANSION} {CENTRES}", SSD_SAMPLERS),
    "coverage": (
        f"{resizing(24, 24)} {MEAN}",
        sampler("min_object_coverage: 0.9", "max_trials: 8")
        + sampler("min_sample_coverage: 0.7", "max_sample: 2 max_trials: 5"),
    ),
}


def augmentation_measures(data, label):
    """A row for each image of a batch: numbers that tell how it was expanded and cropped."""
    rows, measures = label[0, 0], []
    for image, pixels in enumerate(data):
        boxes = rows[rows[:, 0] == image, 3:7]
        sides = (boxes[:, 2:] - boxes[:, :2]).sum(axis=0)
        backdrop = (abs(pixels).max(axis=0) < 20).mean()
        cut = ((boxes == 0) | (boxes == 1)).sum()
        measures.append([len(boxes), len(boxes) == 0, *sides, *boxes.sum(axis=0), cut, backdrop])
    return np.array(measures, float)


def random_detections(scenes, seed=0):
    """DetectionOutput's rows near the scenes' objects, and the label of those objects."""
    rng, found, rows = np.random.RandomState(seed), [], []
    for image, (height, width, objects) in enumerate(scenes):
        for name, box, difficult in objects:
            label, box = list(COLOURS).index(name) + 1, np.divide(box, [width, height] * 2)
            rows.append([image, label, 0, *box, difficult])
            for _ in range(6):
                guess = label if rng.rand() < 0.8 else rng.randint(1, 4)
                found.append([image, guess, rng.rand(), *(box + rng.normal(0, 0.09, 4))])
    found.sort(key=lambda row: (row[0], row[1], -row[2]))
    return np.float32(found)[None, None], np.float32(rows)[None, None]


_SIZES = 'name_size_file: "set_sizes.txt"'
#: By name, what goes into `detection_evaluate_param` besides `num_classes`.
EVALUATIONS = {
    "plain": "",
    "easy": "evaluate_difficult_gt: false overlap_threshold: 0.4",
    "pixels": _SIZES,
    "letterbox": f"{_SIZES} {resizing(24, 30, _PADDED)}",
    "cover": f"{_SIZES} "
    + resizing(20, 24, "resize_mode: FIT_SMALL_SIZE height_scale: 30 width_scale: 70"),
}
AP_VERSIONS = ("11point", "MaxIntegral", "Integral")


def evaluation_text(settings, found, label):
    """Of five classes, of which the last has neither objects nor detections."""
    shapes = "".join(f"shape {{ dim: {list(array.shape)} }} " for array in (found, label))
    return f"""
    layer {{ name: "in" type: "Input" top: "found" top: "label" input_param {{ {shapes} }} }}
    layer {{ name: "eval" type: "DetectionEvaluate" bottom: "found" bottom: "label" top: "eval"
             detection_evaluate_param {{ num_classes: 5 {settings} }} }}"""


def scoring_solver_text(test_net, version):
    """Its one step tests, and trains nothing."""
    return f"""test_net_param {{ {test_net} }} test_iter: 1 test_interval: 1
      train_net_param {{ layer {{ name: "x" type: "Input" top: "x"
                                  input_param {{ shape {{ dim: 1 }} }} }} }}
      lr_policy: "fixed" solver_mode: CPU
      eval_type: "detection" ap_version: "{version}" show_per_class_result: true"""
