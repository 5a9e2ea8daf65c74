"""Applies a solver's rule to a net's learnable blobs."""

from __future__ import annotations

from pycaffe_lite.backends import runtime
from pycaffe_lite.backends.base import Update
from pycaffe_lite.core.blob import Blob
from pycaffe_lite.core.errors import ShapeError, printable
from pycaffe_lite.core.memory import Memory
from pycaffe_lite.core.settings import arithmetic
from pycaffe_lite.core.storage import Storage
from pycaffe_lite.core.updates import RULES, Operands, Settings
from pycaffe_lite.graph.dag import Graph

FIRST_LOSS_SCALE = 2.0**16


class Updater:
    def __init__(self, rule: str, graph: Graph) -> None:
        self._rule, self._graph = RULES[rule], graph
        graph.has_solver = True
        #: In the order of a solver state: every param's first history, then every second one.
        self.history = [
            Blob(learnable.blob.shape)
            for _ in range(self._rule.histories)
            for learnable in graph.learnables
        ]
        for storage in (graph.loss_scale, *(blob.storage for blob in self.history)):
            storage.join(graph.revision, graph.mutex)
        graph.loss_scale.store([FIRST_LOSS_SCALE, 1 / FIRST_LOSS_SCALE, 0])
        #: The weights before the latest step. Blobs that it fused away are replayed from them.
        self._spares = [Memory(learnable.blob.count) for learnable in graph.learnables]
        self._key: list[object] = []
        self._update: Update = lambda settings, loss_scale: None

    def old_weights(self) -> dict[Storage, Storage]:
        """What each learnable blob held before the latest step."""
        storages = (learnable.blob.storage for learnable in self._graph.learnables)
        return {now: Storage(now.shape, spare) for now, spare in zip(storages, self._spares)}

    def apply(self, settings: Settings) -> None:
        """Clips, averages, decays and steps. Each diff is left holding the step taken."""
        self._graph.mutex.run(self._apply, settings)

    def _apply(self, settings: Settings) -> None:
        backend, learnables = runtime.current_backend(), self._graph.learnables
        with backend.active():
            key: list[object] = [backend]
            arrays = []
            for learnable, spare in zip(learnables, self._spares):
                storage, count = learnable.blob.storage, spare.capacity
                if storage.count != count:
                    raise ShapeError(
                        self._graph.where,
                        f'a param of layer "{printable(learnable.layer_name)}" has changed size '
                        "since the solver was made; give it its shape in `setup`",
                    )
                data, diff = storage.data, storage.diff
                old = spare.overwrite(backend, count)
                data.read(backend, count)
                if data.capacity == count:
                    data.move_pin(spare)
                arrays.append((data.modify(backend, count), diff.modify(backend, count), old))
                key += data, diff, learnable.lr_mult, learnable.decay_mult
            histories = [blob.storage.data.modify(backend, blob.count) for blob in self.history]
            if key != self._key:
                params = [
                    Operands(
                        w[: old.size], diff[: old.size], histories[i :: len(arrays)], old,
                        learnable.lr_mult, learnable.decay_mult,
                    )
                    for i, (learnable, (w, diff, old)) in enumerate(zip(learnables, arrays))
                ]  # fmt: skip
                self._update, self._key = backend.updater(self._rule, params), key
            scales = arithmetic().precision.scales_loss and not backend.is_host
            self._update(settings, self._graph.loss_scale.modify(backend) if scales else None)
