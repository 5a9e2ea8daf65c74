"""Writes and reads snapshots: a weights file, and a solver state that names it."""

from __future__ import annotations

import filecmp
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from pycaffe_lite import log
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import FormatError, WeightsError, Where, printable, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.blobs import StoredBlob
from pycaffe_lite.formats.solver_state import StoredState, read_state, write_state
from pycaffe_lite.net import Net
from pycaffe_lite.runtime import current_backend


def snapshot_prefix(param: pb.SolverParameter, solver_file: str) -> str:
    """No prefix means the solver file's path less its extension; a folder gets its stem."""
    default = os.path.splitext(solver_file)[0]
    if not param.HasField("snapshot_prefix"):
        return default
    prefix = param.snapshot_prefix
    if os.path.isdir(prefix) or prefix.endswith(("/", os.sep)):
        return os.path.join(prefix, os.path.basename(default))
    return prefix


def prepare_folder(prefix: str) -> None:
    """Creates the folder and tries it, so that a run fails at its start and not at its end."""
    folder = os.path.abspath(os.path.dirname(prefix))
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as problem:
        advice = "snapshots cannot be written there; change snapshot_prefix"
        raise OSError(problem.errno, f"{problem.strerror} ({advice})", folder) from None


def write_snapshot(
    prefix: str,
    param: pb.SolverParameter,
    net: Net,
    history: Sequence[Blob],
    iteration: int,
    schedule_step: int,
) -> tuple[str, str]:
    """Returns the two paths. The state comes last, so it never names weights that are missing."""
    current_backend().synchronize()  # raises the errors that a GPU has put off
    prepare_folder(prefix)
    hdf5 = param.snapshot_format == pb.SolverParameter.HDF5
    kind, suffix = ("HDF5", ".h5") if hdf5 else ("binary proto", "")
    weights_path = f"{prefix}_iter_{iteration}.caffemodel{suffix}"
    state_path = f"{prefix}_iter_{iteration}.solverstate{suffix}"

    log.info(f"Snapshotting to {kind} file {printable(weights_path)}")
    net._save(weights_path, hdf5=hdf5, diffs=param.snapshot_diff)
    log.info(f"Snapshotting solver state to {kind} file {printable(state_path)}")
    stored = [StoredBlob(tuple(blob.shape), blob._peek(), None, False) for blob in history]
    write_state(state_path, StoredState(iteration, weights_path, schedule_step, stored), hdf5=hdf5)
    return weights_path, state_path


def read_snapshot(path: str, net: Net, history: Sequence[Blob], rule: str) -> tuple[int, int]:
    """Loads weights and history, or on an error neither. Returns the iteration and the step."""
    state = read_state(path)
    _check_history(Where(path), state.history, net, history, rule)
    if state.learned_net:
        net.copy_from(_find_weights(path, state.learned_net))
    for blob, stored in zip(history, state.history):
        blob._store(stored.data)
    return state.iteration, state.current_step


def _check_history(
    where: Where, stored: Sequence[StoredBlob], net: Net, history: Sequence[Blob], rule: str
) -> None:
    advice = "resume with the net and solver type that wrote it, or fine-tune from its .caffemodel"
    if len(stored) != len(history):
        raise WeightsError(
            where,
            f"the state has {len(stored)} history blobs, but {rule} on this net has "
            f"{len(history)}; {advice}",
        )
    for index, (source, target) in enumerate(zip(stored, history)):
        if not source.fits(tuple(target.shape)):
            layer = net._learnables[index % len(net._learnables)].layer_name
            raise WeightsError(
                where,
                f'history blob {index} has shape {source.shape}, but layer "{printable(layer)}" '
                f"needs {target.shape}; {advice}",
            )


def _find_weights(state_path: str, written: str) -> Path:
    """The path that the state gives or, if the pair has been moved or renamed, its neighbour."""
    named, state = Path(written), Path(state_path)
    same_stem = ".caffemodel".join(state.name.rsplit(".solverstate", 1))
    places = [state.parent / name for name in (PureWindowsPath(written).name, same_stem)]
    beside = next((path for path in places if path != state and os.path.isfile(path)), None)
    if not os.path.isfile(named):
        if beside is None:
            raise FormatError(
                Where(state_path),
                printable(f"its weights, {named.absolute()}, are missing; put them beside it"),
            )
        return beside
    if beside and not (named.samefile(beside) or filecmp.cmp(named, beside, shallow=False)):
        warn(
            Where(state_path),
            printable(f"using the weights that it names, {named}, which differ from {beside}"),
        )
    return named
