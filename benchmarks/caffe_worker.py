"""Real Caffe's side of benchmarks/cpu.py. It runs in Caffe's own Python 3.7, in a folder of files.

It writes its first results to results.npz and prints its version. Then each line on stdin is a
number of steps, and it prints a line when they are done.
"""

import os
import sys

import numpy as np

import caffe


def main():
    solver = caffe.SGDSolver("solver.prototxt") if os.path.exists("solver.prototxt") else None
    net = solver.net if solver else caffe.Net("net.prototxt", caffe.TEST)
    net.copy_from("net.caffemodel")
    for name, values in np.load("inputs.npz").items():
        net.blobs[name].data[...] = values

    def run(steps):
        for _ in range(steps):
            solver.step(1) if solver else net.forward()

    results = []
    for _ in range(int(sys.argv[1])):
        run(1)
        results.append(net.blobs[net.outputs[0]].data.copy())
    np.savez("results.npz", *results)
    print(caffe.__version__, flush=True)
    for line in sys.stdin:
        run(int(line))
        print("done", flush=True)


if __name__ == "__main__":
    main()
