"""`paths_from_file`: a prototxt whose paths start from its own folder, and move with it."""

from __future__ import annotations

import os

from pycaffe_lite.core.errors import DefinitionError, Where
from pycaffe_lite.formats import caffe_pb2 as pb

#: For each block of a layer, its fields that name a file.
_LAYER_PATHS = {
    "data_param": ["source"],
    "detection_evaluate_param": ["name_size_file"],
    "dense_image_data_param": ["source", "root_folder"],
    "hdf5_data_param": ["source"],
    "hdf5_output_param": ["file_name"],
    "image_data_param": ["source", "root_folder"],
    "infogain_loss_param": ["source"],
    "mat_write_param": ["prefix", "source"],
    "softmaxloss_param": ["weight_source"],
    "transform_param": ["mean_file"],
    "video_data_param": ["source", "root_folder"],
    "window_data_param": ["source", "root_folder"],
    "writer_param": ["file", "folder"],
}
_RESULT_PATHS = ["output_directory", "label_map_file", "name_size_file"]


def anchor_paths(message: pb.NetParameter | pb.SolverParameter, file: str) -> None:
    """Makes its paths start from the working folder, as all others do."""
    if not message.paths_from_file:
        return
    message.ClearField("paths_from_file")
    folder = os.path.dirname(file)
    try:
        folder.encode()
    except UnicodeEncodeError:
        problem = "its folder's path is not UTF-8 text; run the command from inside that folder"
        raise DefinitionError(Where(file), problem) from None

    def anchor(block: object, fields: list[str]) -> None:
        for field in fields:
            if path := getattr(block, field):
                setattr(block, field, os.path.join(folder, path))

    if isinstance(message, pb.NetParameter):
        for layer in message.layer:
            for block, fields in _LAYER_PATHS.items():
                anchor(getattr(layer, block), fields)
            anchor(layer.detection_output_param.save_output_param, _RESULT_PATHS)
        return
    anchor(message, ["net", "train_net", "snapshot_prefix"])
    message.test_net[:] = [os.path.join(folder, path) for path in message.test_net]
    weights = [path.strip() for paths in message.weights for path in paths.split(",")]
    message.weights[:] = [os.path.join(folder, path) for path in weights if path]
