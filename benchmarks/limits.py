"""Shows that loading takes time and memory in proportion to size, and that refusals are quick.

    python -m benchmarks.limits

Each case runs in a process of its own, at a usual size and at ten times that and more. Memory is
the growth of the process's peak resident size. The files go to the temporary folder. Linux only.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import caffe
from pycaffe_lite.formats.prototxt import MAX_LAYERS

_INPUT = 'layer { name: "in" type: "Input" top: "0" input_param { shape { dim: [1, %d] } } }\n'
_LAYER = 'layer { name: "%d" type: "%s" bottom: "%d" top: "%d" %s }\n'
_WIDTH = 1000


def chain(layers):
    kinds = [("InnerProduct", "inner_product_param { num_output: 4 }"), ("ReLU", "")]
    return _INPUT % 4 + "".join(
        _LAYER % (i, kinds[i % 2][0], i, i + 1, kinds[i % 2][1]) for i in range(layers)
    )


def wide(megabytes):
    """One layer has all the weights, which is the worst case for memory."""
    settings = f"inner_product_param {{ num_output: {megabytes * 10**6 // (4 * _WIDTH)} }}"
    return _INPUT % _WIDTH + _LAYER % (0, "InnerProduct", 0, 1, settings)


def write_weights(text, path):
    net = caffe.Net(text, caffe.TEST)
    net.params["0"][0].data[...] = 1
    (net.save_hdf5 if path.endswith(".h5") else net.save)(path)


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measure(model, weights):
    """Processor seconds to load and for the first pass (None if refused), and peak megabytes."""
    caffe.Net(chain(2), caffe.TEST).forward()  # the imports
    before, start = peak_megabytes(), time.process_time()
    try:
        net = caffe.Net(model, caffe.TEST, weights=weights)
    except caffe.CaffeError:
        return time.process_time() - start, None, peak_megabytes() - before
    loaded = time.process_time()
    net.forward()
    return loaded - start, time.process_time() - loaded, peak_megabytes() - before


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report(label, text, weights=None):
    Path("net.prototxt").write_text(text)
    load, forward, megabytes = apart(measure, "net.prototxt", weights)
    first_pass = "refused" if forward is None else f"{forward:.2f}"
    share = f" ({megabytes * 1e6 / os.path.getsize(weights):.1f} times the file)" if weights else ""
    print(f"| {label} | {load:.2f} | {first_pass} | {megabytes:,.0f}{share} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, nargs="*", default=[1000, 10_000, MAX_LAYERS - 1])
    parser.add_argument("--megabytes", type=int, nargs="*", default=[50, 500])
    args = parser.parse_args()
    print("| Case | Load, s | First pass, s | Peak memory, MB |\n|---|---|---|---|")
    for layers in args.layers:
        report(f"A chain of {layers:,} layers", chain(layers))
    for form, path in (("", "w.caffemodel"), (" in HDF5", "w.caffemodel.h5")):
        for megabytes in args.megabytes:
            apart(write_weights, wide(megabytes), path)
            report(f"{megabytes:,} MB of weights{form}", wide(megabytes), path)
            os.remove(path)
    report(f"A chain of {10 * MAX_LAYERS:,} layers", chain(10 * MAX_LAYERS))
    report("A layer that declares 4 TB of weights", wide(4 * 10**6))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        start = os.getcwd()
        os.chdir(folder)
        try:
            main()
        finally:
            os.chdir(start)
