"""`python -m pycaffe_lite` is the `caffe` command."""

from pycaffe_lite.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
