"""Writes a part of a net in another format: one front end, and a package for each target.

| Module | Step |
|---|---|
| `part` | selects the layers that some blobs need |
| `sizes` | finds which sizes are free |
| `folding` | joins the layers that scale and shift channels |
| `convert` | writes each layer down, by its function in `forms/` or else by `formulas` |
| `tensors` | turns their NumPy calls into ops, which `onnx/` and `torch/` each look up in a table |
| `check` | compares the result with our own forward pass |
| `files` | writes it without losing anybody's work |
"""
