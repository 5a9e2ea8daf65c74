"""Imports go one way, and only the GPU backend imports CuPy."""

import ast
from pathlib import Path

import pycaffe_lite

PACKAGE = Path(pycaffe_lite.__file__).parent
#: Each part may import those before it.
ORDER = [
    "errors", "debugging", "arrays", "memory", "blob", "choices", "ranks", "log", "randomness",
    "formats", "fillers", "data", "layers", "graph", "updates", "onnx_export", "plan", "backends",
    "runtime", "parallel", "engine", "net", "solver", "pretrained", "pictures", "compat",
    "__init__", "cli", "__main__",
]  # fmt: skip


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.relative_to(PACKAGE), (prefix + alias.name).split(".")


def test_imports_go_one_way():
    def rank(part):
        return ORDER.index("__init__" if part == "__version__" else part.removesuffix(".py"))

    backwards = [
        (str(path), ".".join(name))
        for path, name in imports()
        if name[0] == "pycaffe_lite" and rank([*name, "__init__"][1]) > rank(path.parts[0])
    ]
    assert not backwards


def test_only_the_gpu_backend_imports_cupy():
    users = {path.parts[:2] for path, name in imports() if name[0] in ("cupy", "cudnn", "torch")}
    assert users == {("backends", "cuda")}
