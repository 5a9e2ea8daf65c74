"""ResNet-18's training step in bf16 when its images come from files, or from a Python layer."""

from __future__ import annotations

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from PIL import Image

import caffe
from benchmarks.photos import write_photos
from benchmarks.timing import table, time_in_turn
from benchmarks.workloads import Ours, Workload
from caffe.proto import caffe_pb2
from pycaffe_lite.core.settings import core_count
from pycaffe_lite.data.converters import ImageOptions, convert_imageset
from pycaffe_lite.data.images import decode_image
from tests.support.weights import fill_weights

BATCH = 128
_WORKLOAD = Workload("resnet18", True, BATCH)
_PHOTOS, _PNG_PHOTOS = 1024, 256
#: The rounds follow each other at once, so no batches are made ahead between them.
_STEPS = 60
#: By then the decoding processes have started, and a cache is full.
_WARM_UP_SECONDS = 2
_CROP = "crop_size: 224 mirror: true mean_value: [104, 117, 123] scale: 0.017"
_AUGMENTED = f"""{_CROP}
    random_aspect_ratio_param {{ min_area_ratio: 0.08 aspect_ratio_change: 0.87 }}
    distort_param {{
      brightness_prob: 1 brightness_delta: 32 contrast_prob: 1 contrast_lower: 0.6
      contrast_upper: 1.4 saturation_prob: 1 saturation_lower: 0.6 saturation_upper: 1.4
      hue_prob: 1 hue_delta: 18 }}"""


class ReadyBatch(caffe.Layer):
    """Works for `param_str` milliseconds, and then copies in a batch. It times itself."""

    def setup(self, bottom: list[caffe.Blob], top: list[caffe.Blob]) -> None:
        self.batch = np.random.default_rng(0).standard_normal((BATCH, 3, 224, 224), np.float32)
        self.seconds: list[float] = []
        top[0].reshape(self.batch.shape)
        top[1].reshape(BATCH)

    def forward(self, bottom: list[caffe.Blob], top: list[caffe.Blob]) -> None:
        start = time.perf_counter()
        while time.perf_counter() < start + float(self.param_str) / 1000:
            pass
        fetched = time.perf_counter()
        data = top[0].data  # which may wait for the last upload: that is our time, not the layer's
        waited = time.perf_counter() - fetched
        data[...] = self.batch
        top[1].data[...] = np.arange(BATCH) % 10
        self.seconds.append(time.perf_counter() - start - waited)


class Photos:
    """A PyTorch data set."""

    def __init__(self, listing: Path, steps: Callable[[Image.Image], object]) -> None:
        self._paths, self._steps = listing.read_text().split()[::2], steps

    def __len__(self) -> int:
        return 1 << 20

    def __getitem__(self, index: int) -> object:
        return self._steps(Image.open(self._paths[index % len(self._paths)]).convert("RGB"))


def _loader_rate(listing: Path, augmented: bool) -> float:
    """The images a second that a DataLoader yields on all cores, with nothing else running."""
    import torch
    import torchvision.transforms.v2 as v2

    steps = [v2.Resize((256, 256)), v2.RandomCrop(224)]
    if augmented:
        steps = [v2.RandomResizedCrop(224), v2.ColorJitter(0.125, 0.4, 0.4, 0.1)]
    photos = Photos(listing, v2.Compose([*steps, v2.RandomHorizontalFlip(), v2.PILToTensor()]))
    workers = core_count()
    batches = iter(torch.utils.data.DataLoader(photos, BATCH, num_workers=workers))
    times = [time.perf_counter() for _ in zip(range(5 * workers), batches)]
    return 4 * workers * BATCH / (times[-1] - times[workers - 1])


def _decode_for_a_second(files: list[bytes]) -> float:
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 1:
        decode_image(files[count % len(files)], "color")
        count += 1
    return count / seconds


def _decoding_rate(files: list[bytes]) -> float:
    """The most images a second that the cores can give."""
    cores = core_count()
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        return sum(pool.map(_decode_for_a_second, [files[at::cores] for at in range(cores)], 1))


def _layer(settings: str) -> caffe_pb2.LayerParameter:
    return text_format.Parse(f'top: "data" top: "label" {settings}', caffe_pb2.LayerParameter())


def _solver(source: caffe_pb2.LayerParameter) -> caffe.SGDSolver:
    settings = text_format.Parse(_WORKLOAD.solver_text(), caffe_pb2.SolverParameter())
    settings.train_net_param.layer[0].CopyFrom(source)
    solver = caffe.SGDSolver(str(settings))
    fill_weights(solver.net)
    return solver


def _check_pixels(source: caffe_pb2.LayerParameter) -> None:
    batches = []
    source.data_param.batch_size = source.image_data_param.batch_size = 16
    for set_mode in (caffe.set_mode_cpu, caffe.set_mode_gpu):
        set_mode()
        caffe.set_random_seed(0)
        net = caffe.Net(caffe_pb2.NetParameter(layer=[source]), caffe.TRAIN)
        batches.append(net.forward()["data"])
    if not np.array_equal(*batches):
        raise SystemExit(f"the card's pixels are not the CPU's, with\n{source}")


def _sources(folder: Path, listing: Path) -> Iterator[tuple[str, bool, str]]:
    """A name, whether it augments, and the layer's settings."""
    convert_imageset("", listing, folder / "db", options=ImageOptions(encoding=""))
    common = f"batch_size: {BATCH} shuffle: true"
    resized = f'source: "{listing}" {common} new_height: 256 new_width: 256'
    blocks = {
        "An LMDB of JPEGs": f'type: "Data" data_param {{ source: "{folder}/db" {common}',
        "ImageData, resized": f'type: "ImageData" image_data_param {{ {resized}',
    }
    for transform, suffix in (_CROP, ""), (_AUGMENTED, ", augmented"):
        for name, block in blocks.items():
            yield name + suffix, bool(suffix), f"{block} }} transform_param {{ {transform} }}"
    for (name, block), transform in zip(blocks.items(), (_CROP, _AUGMENTED)):
        augments = transform is _AUGMENTED
        name += ", augmented" * augments + ", cached"
        yield name, augments, f"{block} cache: true }} transform_param {{ {transform} }}"
    pngs = write_photos(folder, _PNG_PHOTOS, "png")
    block = blocks["ImageData, resized"].replace(str(listing), str(pngs))
    yield "ImageData, resized, from PNGs", False, f"{block} }} transform_param {{ {_CROP} }}"


def _from_files(resident: Ours) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        listing = write_photos(Path(name), _PHOTOS)
        plain, augmented = (_loader_rate(listing, augments) for augments in (False, True))
        for source, augments, settings in _sources(Path(name), listing):
            _check_pixels(_layer(settings))
            is_png, solver = "PNG" in source, _solver(_layer(settings))
            solver.step(1)
            warm = time.perf_counter() + _WARM_UP_SECONDS
            while time.perf_counter() < warm:
                solver.step(5)
            (fed,) = time_in_turn([solver.step], 2, _STEPS // 5 if is_png else _STEPS)
            (alone,) = time_in_turn([resident.run], 2, 20)
            rate, peer = 1000 * BATCH / fed.ms, augmented if augments else plain
            beside = ["", ""] if is_png else [f"{peer:,.0f}", f"**{rate / peer:.1f}x**"]
            rows.append([source, fed, f"{rate:,.0f}", *beside, f"{alone.ms / fed.ms:.0%}"])
            print(*rows[-1], file=sys.stderr, flush=True)  # progress
        for extension in ("jpg", "png"):
            files = [path.read_bytes() for path in Path(name).glob(f"*.{extension}")]
            rate = _decoding_rate(files)
            rows.append(
                [f"Only decoding, {extension}, a process for each core", "", f"{rate:,.0f}"]
            )
    header = ["Source", "Step, ms", "Images/s", "DataLoader's", "Ratio", "Of the resident speed"]
    return table(header, rows)


def _from_python(resident: Ours) -> str:
    rows = []
    for work in ("0", "5", "20"):
        python = f'module: "{__name__}" layer: "ReadyBatch" param_str: "{work}"'
        solver = _solver(_layer(f'type: "Python" python_param {{ {python} }}'))
        alone, fed = time_in_turn([resident.run, solver.step], 2, 30)
        own = 1000 * float(np.median(solver.net.layers[0].seconds))
        rows.append([work, f"{own:.1f}", alone, fed, f"**{fed.ms / max(own, alone.ms):.2f}**"])
    header = ["Work before the copy, ms", "The layer, ms", "Resident step, ms", "Step, ms"]
    return table([*header, "Over the longer"], rows)


def report() -> str:
    caffe.set_mode_gpu()
    caffe.set_precision("bf16")
    resident = Ours(_WORKLOAD)
    parts = ["### From photographs", _from_files(resident)]
    return "\n\n".join([*parts, "### From a Python layer", _from_python(resident)])
