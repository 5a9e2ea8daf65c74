from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite.core.errors import DataError, DefinitionError
from tests.support.data_cases import window_data
from tests.support.data_nets import load

#: Window i covers column 2i and the next, which hold 20i and 20i + 10.
WINDOWS = "".join(
    f"{label} {overlap} {2 * i} 0 {2 * i + 1} 1\n"
    for i, (label, overlap) in enumerate([(1, 0.9), (2, 0.5), (3, 0.4), (4, 0.1), (5, 0), (6, 0.2)])
)


def write_windows(text=WINDOWS, count=6):
    Path("images").mkdir()
    Image.fromarray(np.tile(np.arange(0, 120, 10, np.uint8), (2, 1))).save("images/a b.png")
    Path("windows.txt").write_text(f"\n# 0\na b.png\n3\n2\n12\n{count}\n{text}")


def test_background_comes_first_and_windows_are_drawn_evenly(device):
    write_windows()
    settings = "bg_threshold: 0.3 fg_fraction: 0.41"
    net = load(window_data("windows.txt", 10, "crop_size: 2 mirror: true", settings))
    passes = [{name: top.copy() for name, top in net.forward().items()} for _ in range(120)]
    rows = np.array([tops["data"][:, 0, 0] for tops in passes])
    windows, labels = rows.min(2) / 20, np.array([tops["label"] for tops in passes])
    assert (labels[:, :6] == 0).all()
    assert (labels[:, 6:] == windows[:, 6:] + 1).all()
    kinds, counts = np.unique(2 * windows + (rows[..., 0] > rows[..., 1]), return_counts=True)
    assert kinds.tolist() == [0, 1, 2, 3, 6, 7, 8, 9, 10, 11]
    assert ((counts - 120) ** 2 / 120).sum() < 26.1  # chi-squared with 8 degrees, p = 0.001


@pytest.mark.parametrize(
    ("text", "count", "problem"),
    [
        (WINDOWS, 7, ":2: this entry must be followed by 7 window"),
        (WINDOWS + "# 1\nb.png\n3\n", 6, ":14: expected an image's entry"),
        ("1 0.9 0 0 1 x\n", 1, ":2: this entry must"),
        ("1 0.9 0 0 1 1\n", 1, ": no window has an overlap of less than bg_threshold"),
        ("0 0.9 0 0 1 1\n0 0 0 0 1 1", 2, ":2: a foreground window has class 0"),
        ("1 0.9 0 0 12 1\n0 0 0 0 1 1", 2, r":2: the window .*\[0, 0, 12, 1\] is not inside"),
        ("1 0.9 5 0 2 1\n0 0 0 0 1 1", 2, ":2: the window .* is not inside"),
        ("0 0 0 0 1 1\n# 1\nb.png 3 2 2 1\n1 1 0 0 1 1", 1, r":9: the image .*b\.png does not"),
    ],
)
def test_a_bad_window_file_is_reported_with_the_line(text, count, problem):
    write_windows(text, count)
    with pytest.raises(DataError, match=r'layer "source" .*windows\.txt' + problem):
        load(window_data("windows.txt")).forward()


@pytest.mark.parametrize(
    ("transform", "settings", "problem"),
    [
        ("", "", "set crop_size"),
        ("crop_size: 8", "context_pad: 4", "use at most 3"),
        ("crop_size: 8", "fg_fraction: 25", "must be in 0..1"),
    ],
)
def test_bad_settings_fail_on_loading(transform, settings, problem):
    with pytest.raises(DefinitionError, match=problem):
        load(window_data("windows.txt", 4, transform, settings))
