"""The BatchNorm, Scale, Eltwise, ReLU chain. kernels/norm.cu has the formulas."""

from __future__ import annotations

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.backends.cuda.ops.base import MOST_TERMS, GpuBuilder
from pycaffe_lite.backends.cuda.ops.windows import Pooler
from pycaffe_lite.layers.batch_norm import BatchNorm
from pycaffe_lite.plan.ir import Chain, ParamRef
from pycaffe_lite.plan.steps import Format, Out, Tensor


class Maps:
    """Emits the kernels of norm.cu for feature maps of one shape."""

    def __init__(self, b: GpuBuilder, like: Tensor) -> None:
        self.b, self.like = b, like
        self.channels = like.shape[1]
        self.rows = like.size // self.channels
        self.width = launch.vector_width(like)

    def walk(self, name: str, resident: int = 4, **defines: int) -> launch.Launch:
        variant = kernel("norm", name, **launch.storage(self.like, self.width), **defines)
        return self.b.over_rows(variant, self.rows, self.channels // self.width, resident)

    def finish(self, name: str, **defines: str) -> launch.Launch:
        return kernel("norm", name, **defines).on((-(-self.channels // 8),), (8, 32))

    def new_partial(self, run: launch.Launch) -> Tensor:
        return self.b.new((run.grid[1], 2, self.channels))

    def normalise(
        self,
        x: Tensor,
        table: Tensor | None,
        residual: Tensor | None,
        slope: float | None,
        y: Tensor,
        mask: Tensor | None = None,
    ) -> None:
        self.b.emit(
            "normalise", self.walk("normalise", RESIDUAL=residual is not None), x, table,
            residual, 1.0 if slope is None else slope, Out(y), Out(mask), self.rows, self.channels,
        )  # fmt: skip

    def gradient_terms(self, chain: Chain) -> list[Tensor]:
        """The terms of the chain's gradient, which can all be read `width` channels at a time."""
        terms = self.b.terms(chain.y, self.b.native, MOST_TERMS)
        if launch.vector_width(*terms) < self.width:
            return [self.b.gradient(chain.y, self.b.native)]
        return terms

    def sum_gradients(
        self,
        terms: list[Tensor],
        g: Tensor | None,
        diffs: tuple[Out, Out],
        *,
        mask: Tensor | None = None,
        y: Tensor | None = None,
        slope: float = 0.0,
        x: Tensor | None = None,
        table: Tensor | None = None,
        pull: Tensor | None = None,
        population: int = 0,
    ) -> None:
        """Writes `g`, the gated sum of the terms, and adds to the diffs of gamma and beta.

        `pull` is for batch statistics, which were taken over `population` rows.
        """
        needs_sums = bool(pull or diffs[0].tensor or diffs[1].tensor)
        if not (g or needs_sums):
            return
        x = x if pull or diffs[0].tensor else None
        gate = 1 if mask else 2 if y else 0
        run = self.walk("sum_gradients", TERMS=len(terms), GATE=gate, HAS_X=x is not None)
        partial = self.new_partial(run) if needs_sums else None
        self.b.emit(
            "sum gradients", run, *launch.term_arguments(terms), mask, y, slope, x, table,
            Out(g), Out(partial), self.rows, self.channels,
        )  # fmt: skip
        if needs_sums:
            self.b.emit(
                "finish gradients", self.finish("finish_gradients"), partial, run.grid[1],
                population, self.channels, table, *diffs, Out(pull),
            )  # fmt: skip


class Norm:
    def __init__(self, builder: GpuBuilder, chain: Chain) -> None:
        self.b, self.chain = builder, chain

    def forward(self) -> None:
        b, chain = self.b, self.chain
        self.x = b.value(chain.x, b.native)
        residual = b.value(chain.residual, b.native) if chain.residual else None
        self.table = self._batch_table() if chain.uses_batch_statistics else stored_table(b, chain)
        #: The cells of x that reach y.
        self.chosen, self.pooler = self.x, None
        if chain.pool:
            self.chosen = b.new(b.shape(chain.y), b.native)
            self.pooler = Pooler(b, chain.pool, b.runs_backward(chain), self.table)
            self.pooler.forward(self.x, self.chosen)
        self.maps = maps = Maps(b, self.chosen)
        self.mask = None
        if chain.relu and b.runs_backward(chain):
            self.mask = b.new((self.chosen.size // maps.width,), Format("uint8"))
        y = b.output(chain.y, b.native)
        maps.normalise(self.chosen, self.table, residual, chain.slope, y, self.mask)
        if (
            chain.uses_batch_statistics
            and b.runs_backward(chain)
            and not (residual or y.buffer.port)
        ):
            b.remakers[chain.y] = self._remake

    def _remake(self) -> Tensor:
        y = self.b.new(self.chosen.shape, self.b.native)
        self.maps.normalise(self.chosen, self.table, None, self.chain.slope, y)
        return y

    def _batch_table(self) -> Tensor:
        b, chain, maps = self.b, self.chain, Maps(self.b, self.x)
        layer, stored = _statistics(b, chain)
        keep = b.new((1,)) if layer.scale_bias else None
        if keep:
            run = kernel("norm", "old_share").on((1,))
            b.emit("old share", run, stored[1], maps.channels, layer.fraction, Out(keep))
        run = maps.walk("sum_moments")
        partial, table = maps.new_partial(run), b.new((4, maps.channels))
        b.emit("sum moments", run, self.x, Out(partial), maps.rows, maps.channels)
        b.emit(
            "statistics", maps.finish("batch_table", T=launch.C_TYPES[b.native.dtype]),
            partial, run.grid[1], self.x, maps.rows, maps.channels, layer.eps, layer.fraction, keep,
            *map(Out, stored), b.param(chain.gamma), b.param(chain.beta), Out(table),
        )  # fmt: skip
        return table

    def backward(self) -> None:
        b, chain, maps = self.b, self.chain, self.maps
        terms, mask, slope = maps.gradient_terms(chain), self.mask, chain.slope or 0.0
        wants_dx = chain.x.has_gradient
        own_kernel = wants_dx and bool(self.table or self.pooler)
        # The residual's gradient is g itself, and so is x's if no kernel has to change it.
        takers = [chain.x] if wants_dx and not own_kernel else []
        if chain.residual and chain.residual.has_gradient:
            takers.append(chain.residual)
        needs_sum = own_kernel and len(terms) > 1
        needs_gate = mask and (takers or (own_kernel and self.pooler))
        g = b.new(self.chosen.shape, b.native) if needs_sum or needs_gate else None
        pull = b.new((2, maps.channels)) if chain.uses_batch_statistics and wants_dx else None
        maps.sum_gradients(
            terms, g, (b.param_diff(chain.gamma), b.param_diff(chain.beta)), mask=mask, slope=slope,
            x=self.chosen, table=self.table, pull=pull, population=self.x.size // maps.channels,
        )  # fmt: skip
        if g:
            terms, mask = [g], None
        for value in takers:
            b.add_gradient(value, *terms)
        if not own_kernel:
            return
        x, dx = self.x if pull else None, b.new_gradient(chain.x, b.native)
        if self.pooler:
            self.pooler.backward(terms[0], dx, x, pull)
            return
        b.emit(
            "input gradient", maps.walk("input_gradient", resident=3, BATCH=pull is not None),
            terms[0], terms[0].pitch, mask, slope, x, self.table, pull, Out(dx), maps.rows,
            maps.channels,
        )  # fmt: skip


def _statistics(b: GpuBuilder, chain: Chain) -> tuple[BatchNorm, list[Tensor | None]]:
    assert chain.norm
    assert isinstance(chain.norm.layer, BatchNorm)
    return chain.norm.layer, [b.param(ParamRef(chain.norm, i)) for i in range(3)]


def stored_table(b: GpuBuilder, chain: Chain) -> Tensor | None:
    """The table of a chain without batch statistics, which changes only with the weights."""
    if not (chain.norm or chain.scale):
        return None
    stored: list[Tensor | None] = [None] * 3
    eps, channels = 0.0, b.shape(chain.y)[1]
    if chain.norm:
        layer, stored = _statistics(b, chain)
        eps, stored[2] = layer.eps, None if layer.scale_bias else stored[2]
    table = b.new((4, channels))
    b.emit(
        "coefficients", kernel("norm", "stored_table").over(channels), *stored, eps,
        b.param(chain.gamma), b.param(chain.beta), Out(table), channels, phase="prepare",
    )  # fmt: skip
    return table
