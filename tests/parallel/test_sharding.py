import re
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.core.randomness import set_random_seed
from pycaffe_lite.core.ranks import set_solver_count, set_solver_rank
from tests.support import data_cases as cases
from tests.support.data_nets import counting_lmdb, load, needs_leveldb, take, unpack_goldens

CROP = "crop_size: 3 mirror: true"
IMAGES = 'root_folder: "images/" '


def rows(text, rank, ranks, phase=cases.TRAIN, top="data"):
    set_solver_count(ranks)
    set_solver_rank(rank)
    set_random_seed(1)
    return take(load(text, phase), 18 // ranks, top)


@pytest.mark.parametrize(
    "text",
    [
        cases.data("gray", 2, CROP),
        cases.data("encoded", 2, CROP, "shuffle: true"),
        pytest.param(cases.data("raw_leveldb", 2, CROP, ""), marks=needs_leveldb),
        cases.image_data("same.txt", 2, CROP, IMAGES + "shuffle: true"),
        cases.image_data("same.txt", 2, more=IMAGES + "rand_skip: 5"),
        cases.hdf5_data("h5.txt", 2),
        cases.hdf5_data("h5.txt", 2, "shuffle: true"),
        cases.window_data("windows.txt", 2, "crop_size: 8 mirror: true", "fg_fraction: 0"),
        """layer { name: "data" type: "DummyData" top: "data"
                   dummy_data_param { shape { dim: [1, 4] } data_filler { type: "gaussian" } } }""",
    ],
    ids=lambda text: re.search(r'type: "(\w+)"', text)[1],
)
def test_ranks_deal_out_the_rows_that_one_reader_would_get(text):
    unpack_goldens(".")
    whole = rows(text, 0, 1)
    for rank in range(3):
        np.testing.assert_array_equal(rows(text, rank, 3), whole[rank::3])


@pytest.mark.parametrize("rank", [0, 1])
def test_only_rank_0_writes_hdf5_output(rank):
    counting_lmdb("db", 5)
    sink = """layer { name: "out" type: "HDF5Output" bottom: "data" bottom: "label"
                      hdf5_output_param { file_name: "out.h5" } }"""
    set_solver_count(2)
    set_solver_rank(rank)
    load(cases.data("db") + sink).forward()
    assert Path("out.h5").exists() == (rank == 0)


def test_a_test_net_reads_every_record():
    counting_lmdb("db", 50)
    assert rows(cases.data("db", 1), 1, 2, cases.TEST, "label").tolist() == list(range(9))
