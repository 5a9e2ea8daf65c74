"""How MNC (daijifeng001/caffe-mnc) writes its snapshots."""

from __future__ import annotations

from pycaffe_lite.compat.forks.members import member_of
from pycaffe_lite.formats.files import PathLike
from pycaffe_lite.net import Net


@member_of(Net)
def save_to_hdf5(self: Net, path: PathLike, write_diff: bool = False) -> None:
    """`save_hdf5`. Diffs are left out whatever `write_diff` says, since nothing reads them."""
    self.save_hdf5(path)
