"""How fast the data layers make batches, and how their memory depends on the data's size.

    python -m benchmarks.data_reading

Each source is written to a temporary folder, at two sizes, and read from the page cache by a
process of its own. Only the layer runs: no net waits for the batches, and bytes are left for the
device to transform. Linux only, for the memory figure.

If real Caffe is installed, a second table has ImageData and convert_imageset beside it.
"""

import importlib.util
import io
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from benchmarks.cpu import real_caffe
from benchmarks.photos import write_photos
from benchmarks.timing import table, time_in_turn
from pycaffe_lite.core.settings import core_count
from pycaffe_lite.data.databases import open_database, write_database
from pycaffe_lite.data.datums import datum_pixels, parse_datum, raw_datum
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.net import Net

BATCH = 128
CROP = "transform_param { crop_size: 224 mirror: true }"


def picture(height, width):
    """Smooth with some grain, so that a JPEG of it is about as large as a photograph's."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(230, size=(24, 24, 3), dtype=np.uint8))
    grain = rng.integers(25, size=(height, width, 1), dtype=np.uint8)
    return np.asarray(coarse.resize((width, height))) + grain


def jpeg(height, width):
    file = io.BytesIO()
    Image.fromarray(picture(height, width)).save(file, "JPEG", quality=90)
    return file.getvalue()


def database(datum, backend="lmdb", settings="", transform=CROP):
    def write(path, count):
        value = datum.SerializeToString()
        write_database(path, ((f"{index:08d}", value) for index in range(count)), backend)
        return "Data", "data_param", settings, transform

    return write


def image_list(path, count):
    path.with_suffix(".jpg").write_bytes(jpeg(375, 500))
    path.write_text(f"{path.with_suffix('.jpg')} 0\n" * count)
    return "ImageData", "image_data_param", "new_height: 256 new_width: 256", CROP


def hdf5(path, count):
    with h5py.File(path, "w") as file:
        file["data"], file["label"] = np.ones((count, 3, 32, 32), "f4"), np.ones(count, "f4")
    return "HDF5Data", "hdf5_data_param", "shuffle: true", ""


def read_epoch(text, count):
    """Elapsed and processor milliseconds for a batch, and the process's peak resident megabytes."""
    net = Net(text, pb.TRAIN)
    layer, batches = net.layers[0], count // BATCH
    start = np.array([time.perf_counter(), time.process_time()])
    for _ in range(batches):
        layer.next_batch()
    milliseconds = ([time.perf_counter(), time.process_time()] - start) / batches * 1000
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return milliseconds, int(peak[1]) / 1024


def measure(write, count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "source"
        kind, block, settings, transform = write(path, count)
        text = (
            f'layer {{ type: "{kind}" top: "data" top: "label" {transform}\n'
            f'{block} {{ source: "{path}" batch_size: {BATCH} {settings} }} }}'
        )
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(read_epoch, text, count).result()


def beside_caffe(prefix, folder):
    """Whole jobs on 500x375 JPEGs that are resized to 256x256."""
    listing = write_photos(folder, 16 * BATCH)
    text = f"""layer {{ type: "ImageData" top: "data" top: "label"
        transform_param {{ crop_size: 224 mean_value: 117 }}
        image_data_param {{ source: "{listing}" batch_size: {BATCH}
                           new_height: 256 new_width: 256 }}
    }}"""
    (folder / "net.prototxt").write_text(text)
    net = Net(text, pb.TEST)
    net.save(folder / "net.caffemodel")
    np.savez(folder / "inputs.npz")

    def row(name, sides, ours, theirs, steps):
        # The two sides' libjpegs enlarge the colour planes in different ways.
        if (levels := np.abs(ours.astype(float) - theirs).mean()) > 1:
            raise SystemExit(f"{name} differs from real Caffe by {levels:.2f} levels on average")
        own, peer = time_in_turn(sides, 3, steps)
        return [name, own, peer, f"{peer.ms / own.ms:.2f}x", f"{levels:.2f}"]

    def converter(database, *program):
        def convert(steps):
            shutil.rmtree(database, ignore_errors=True)
            flags = ["-resize_height", "256", "-resize_width", "256", "", listing, database]
            subprocess.run([*program, *flags], check=True, capture_output=True)

        convert(1)
        return convert, datum_pixels(parse_datum(next(iter(open_database(database))).value()))

    with real_caffe(prefix, folder) as caffe:
        sides = [lambda steps: [net.forward() for _ in range(steps)], caffe.run]
        rows = [row("ImageData, a batch", sides, net.forward()["data"], caffe.results[0], 30)]
    ours = converter(folder / "ours", sys.executable, "-m", "pycaffe_lite.cli.convert_imageset")
    theirs = converter(folder / "theirs", prefix / "bin" / "convert_imageset")
    name = f"convert_imageset, {16 * BATCH} images"
    rows.append(row(name, [ours[0], theirs[0]], ours[1], theirs[1], 1))
    return table(["Job", "Ours, ms", "Caffe, ms", "Ratio", "Mean difference, levels"], rows)


def main():
    large = raw_datum(picture(256, 256).transpose(2, 0, 1), 1)
    small = raw_datum(np.zeros((1, 28, 28), np.uint8), 1)
    encoded = pb.Datum(data=jpeg(256, 256), encoded=True)
    sources = {
        "LMDB, raw 3x256x256": (database(large), 1024),
        "The same, shuffled": (database(large, settings="shuffle: true"), 1024),
        "LevelDB, raw 3x256x256": (database(large, "leveldb"), 1024),
        "LMDB, raw 1x28x28": (database(small, transform=""), 60_000),
        "LMDB, 256x256 JPEG": (database(encoded), 1024),
        "ImageData, 500x375 JPEG resized to 256x256": (image_list, 1024),
        "HDF5, 3x32x32, shuffled": (hdf5, 10_000),
    }
    if not any(map(importlib.util.find_spec, ["plyvel", "plyvel_next"])):
        del sources["LevelDB, raw 3x256x256"]
    print(f"| Source ({core_count()} cores) | Records | Elapsed ms | Processor ms | Peak MiB |")
    print("|---|---|---|---|---|")
    for name, (write, count) in sources.items():
        (_, before), (milliseconds, after) = measure(write, count), measure(write, 5 * count)
        sizes = f"{count:,} / {5 * count:,}"
        times = " | ".join(f"{value:.1f}" for value in milliseconds)
        print(f"| {name} | {sizes} | {times} | {before:.0f} / {after:.0f} |", flush=True)
    prefix = Path(os.environ.get("REFERENCE_CAFFE", "~/.cache/reference-caffe")).expanduser()
    if (prefix / "bin" / "convert_imageset").exists():
        with tempfile.TemporaryDirectory() as folder:
            print("", beside_caffe(prefix, Path(folder)), sep="\n")


if __name__ == "__main__":
    main()
