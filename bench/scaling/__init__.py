"""The workloads of test_scaling.py, on shapes that nothing was tuned to.

A workload prepares one feature at a given size, with its files in the current directory.
cpp/bench/microbenchmarks.cpp does the same work, under the same names, on the same kind of data.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.signal
import scipy.sparse

import datasets

N_FEATURES, BIN_COUNT, COMPONENT_COUNT, CODE_SIZE = 96, 3001, 211, 24
SPARSE_N_FEATURES, NONZERO_COUNT = 500_009, 37

WORKLOADS = {}


@dataclass
class Work:
    call: Callable
    peer_name: str = ""
    peer_call: Callable | None = None
    command_arguments: tuple = ()


def register_workload(name, tiny_size, usual_size):
    def register(prepare):
        WORKLOADS[name] = ((tiny_size, usual_size, 10 * usual_size), prepare)
        return prepare

    return register


@functools.cache
def _generate_values():
    noise = 70 * (np.random.default_rng(0).random(1 << 25, "f4") - 0.5)
    return np.clip(scipy.signal.lfilter([1], [1, -0.8], noise) + 60, 0, 255).astype("u1")


def get_rows(row_count, n_features=N_FEATURES):
    """Bytes whose neighbors are correlated, as in descriptors and images."""
    return _generate_values()[: row_count * n_features].reshape(row_count, n_features)


def get_queries(row_count):
    """Rows like those of `get_rows`, and not among them."""
    return _generate_values()[-row_count * N_FEATURES :].reshape(row_count, N_FEATURES)


def write_sparse_rows(row_count):
    """Return sparse rows, and write them to in.npz for the command."""
    X = datasets.sparse_rows(row_count, SPARSE_N_FEATURES, NONZERO_COUNT)
    scipy.sparse.save_npz("in.npz", X, compressed=False)
    return X
