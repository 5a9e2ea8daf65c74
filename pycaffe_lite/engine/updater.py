"""Applies a solver's rule to a net's learnable blobs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pycaffe_lite import runtime
from pycaffe_lite.blob import Blob
from pycaffe_lite.engine.interpreter import blob_on
from pycaffe_lite.graph.dag import Learnable
from pycaffe_lite.memory import Memory
from pycaffe_lite.updates import RULES, Operands, Settings


class Updater:
    def __init__(self, rule: str, learnables: Sequence[Learnable]) -> None:
        self._rule = RULES[rule]
        self._learnables = learnables
        #: In the order of a solver state: every param's first history, then every second one.
        self.history = [
            Blob(learnable.blob._shape)
            for _ in range(self._rule.histories)
            for learnable in learnables
        ]
        #: The weights before the latest step. Blobs that it fused away are replayed from them.
        self._spares = [Memory(learnable.blob._data.capacity) for learnable in learnables]
        self._key: list[object] = []
        self._update: Callable[[Settings], None] = lambda settings: None

    def old_weights(self) -> dict[Blob, Blob]:
        """What each learnable blob held before the latest step."""
        pairs = zip(self._learnables, self._spares)
        return {entry.blob: blob_on(spare, entry.blob._shape) for entry, spare in pairs}

    def apply(self, settings: Settings) -> None:
        """Clips, averages, decays and steps. Each diff is left holding the step taken."""
        backend = runtime.current_backend()
        with backend.active():
            key: list[object] = [backend]
            arrays = []
            for learnable, spare in zip(self._learnables, self._spares):
                data, diff = learnable.blob._data, learnable.blob._diff
                old = spare.overwrite(backend, spare.capacity)
                data.read(backend)
                data.move_snapshot(spare)
                arrays.append((data.modify(backend), diff.modify(backend), old))
                key += data, diff, learnable.lr_mult, learnable.decay_mult
            histories = [blob._data.modify(backend) for blob in self.history]
            if key != self._key:
                params = [
                    Operands(w, diff, histories[i :: len(arrays)], old, p.lr_mult, p.decay_mult)
                    for i, (p, (w, diff, old)) in enumerate(zip(self._learnables, arrays))
                ]
                self._update, self._key = backend.updater(self._rule, params), key
            self._update(settings)
