"""Caffe as a Python package."""
