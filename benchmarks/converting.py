"""Shows that conversions take time and memory in proportion to size.

    python -m benchmarks.converting

Each command runs in a process of its own. Memory is the growth of the process's peak resident size,
and includes the check. The files go to the temporary folder. Linux only.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
from pathlib import Path

import caffe
from benchmarks.limits import apart, peak_megabytes
from pycaffe_lite.cli import main as run

_INPUT = 'layer { name: "in" type: "Input" top: "0" input_param { shape { dim: %s } } }\n'
_BLOCK = """layer { name: "a%(i)d" type: "%(type)s" bottom: "%(i)d" top: "%(j)d" %(settings)s }
layer { name: "b%(i)d" type: "BatchNorm" bottom: "%(j)d" top: "%(j)d" }
layer { name: "c%(i)d" type: "Scale" bottom: "%(j)d" top: "%(j)d" }
layer { name: "d%(i)d" type: "ReLU6" bottom: "%(j)d" top: "%(j)d" }
"""
COMMANDS = {
    "-fold -stock": "export net.caffemodel -fold -stock -output folded.prototxt",
    "import": "import net.onnx -output imported.prototxt",
}


def write(blocks, kind, shape, settings):
    """A chain of blocks of four layers, as a .caffemodel and as an ONNX file."""
    parts = ({"i": i, "j": i + 1, "type": kind, "settings": settings} for i in range(blocks))
    net = caffe.Net(_INPUT % shape + "".join(_BLOCK % part for part in parts), caffe.TEST)
    for name, blobs in net.params.items():
        for blob in blobs:
            blob.data[...] = 1 / blob.data[0].size if name[0] == "a" else 1
    net.save("net.caffemodel")
    quietly("export net.caffemodel -output net.onnx")


def quietly(command):
    with contextlib.redirect_stderr(io.StringIO()) as log:
        assert run(command.split()) == 0, log.getvalue()


def measure(command, folder):
    """Processor seconds and peak megabytes, once a tiny net has brought in the libraries."""
    quietly(command)
    os.chdir(folder)
    before, start = peak_megabytes(), time.process_time()
    quietly(command)
    return time.process_time() - start, peak_megabytes() - before


def write_in(folder, *arguments):
    os.chdir(folder)
    write(*arguments)


def report(label, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        apart(write_in, folder, *arguments)
        size = Path(folder, "net.caffemodel").stat().st_size / 1e6
        cells = []
        for command in COMMANDS.values():
            seconds, megabytes = apart(measure, command, folder)
            times = f" ({megabytes / size:.1f} times)" if size > 20 else ""
            cells.append(f"{seconds:.1f} s, {megabytes:,.0f} MB{times}")
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def convolution(channels, kernel):
    settings = f"num_output: {channels} kernel_size: {kernel} pad: {kernel // 2}"
    return "Convolution", [1, channels, 8, 8], f"convolution_param {{ {settings} }}"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        apart(write, 1, *convolution(4, 1))
        print(f"| Case | {' | '.join(f'`{name}`' for name in COMMANDS)} |\n|---|---|---|")
        for layers in (400, 4000):
            report(f"A chain of {layers:,} layers", layers // 4, *convolution(4, 1))
        product = "inner_product_param { num_output: 10000 }"
        report("400 MB of weights in one InnerProduct", 1, "InnerProduct", [1, 10000], product)
        report("300 MB in 32 convolutions", 32, *convolution(512, 3))
        report("150 MB in one convolution", 1, *convolution(2048, 3))


if __name__ == "__main__":
    main()
