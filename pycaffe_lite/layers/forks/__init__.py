"""Layers that published models need, but that only forks of Caffe define."""
