"""Caffe's files: bytes and text to messages and arrays, and back."""
