"""Runs a graph: planned where that is possible and pays, layer by layer elsewhere."""
