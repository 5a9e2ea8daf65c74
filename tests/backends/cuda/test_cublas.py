import numpy as np
import pytest

from pycaffe_lite.core.precision import PRECISIONS

#: The operands' type and the compute type, as the table of cublasGemmStridedBatchedEx pairs them.
FLOAT32, BFLOAT16, COMPUTE_32F, COMPUTE_32F_FAST_TF32 = 0, 14, 68, 77


@pytest.mark.parametrize(
    ("precision", "side", "pair"),
    [
        ("fp32", 512, (FLOAT32, COMPUTE_32F)),
        ("tf32", 512, (FLOAT32, COMPUTE_32F_FAST_TF32)),
        ("bf16", 64, (FLOAT32, COMPUTE_32F_FAST_TF32)),
        ("bf16", 512, (BFLOAT16, COMPUTE_32F)),
    ],
)
def test_cublas_gets_only_documented_pairs_of_types(gpu, monkeypatch, precision, side, pair):
    import cupy

    from pycaffe_lite.backends.cuda.cublas import Cublas

    cublas, pairs = Cublas(), []
    call = cublas._call

    def watched(name, *arguments):
        if "Gemm" in name:
            pairs.append((arguments[8], arguments[-2]))
        call(name, *arguments)

    monkeypatch.setattr(cublas, "_call", watched)
    a, b = np.random.default_rng(0).integers(-4, 5, (2, side, side)).astype(np.float32)
    product = cublas.matmul(cupy.asarray(a), cupy.asarray(b), None, False, PRECISIONS[precision])
    assert pairs == [pair]
    np.testing.assert_array_equal(product.get(), a @ b)
