"""Writes Caffe files: deploy nets, and the nets that `caffe import` makes.

| Module | Job |
|---|---|
| `deploy`, `input_size` | turn a training definition into one that gives predictions |
| `export` | copies a part of a graph, and folds it |
| `stock`, `layers` | what BVLC Caffe 1.0 has, and the table that writes other layers in its terms |
| `draft` | the net that is being written: its names, its text and its weights |
| `arithmetic`, `moves`, `linear`, `windows` | functions of blobs, each as exact stock layers |
"""
