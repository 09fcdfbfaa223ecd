from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._core.transforms import PartitionTree

MAX_FEATURES: int
MAX_CLUSTERS: int

def check_rate(bytes_per_vector: float | None, step: float | None, /) -> None: ...

class DescriptorCodec:
    @staticmethod
    def plan(n_rows: int, n_features: int, /) -> tuple[int, int]: ...
    @staticmethod
    def fit(
        rows: NDArray[Any],
        row_indices: NDArray[np.int64],
        seed: int,
        refine: bool,
        goal: int,
        allow_outliers: bool,
        expected_row_count: int | None,
        n_transforms: int | None,
        height: int | None,
        merge: Callable[[PartitionTree, int], list[int]],
        threads: int,
        /,
    ) -> DescriptorCodec: ...
    @staticmethod
    def from_bytes(data: bytes, /) -> DescriptorCodec: ...
    def to_bytes(self) -> bytes: ...
    @property
    def n_features(self) -> int: ...
    @property
    def n_transforms(self) -> int: ...
    @property
    def identity(self) -> int: ...
    def encode(
        self,
        rows: NDArray[Any],
        bytes_per_vector: float,
        step: float,
        allow_outliers: bool,
        threads: int,
        /,
    ) -> bytes: ...
    def step_for(
        self,
        rows: NDArray[Any],
        bytes_per_vector: float,
        allow_outliers: bool,
        block_rows: int,
        block_overhead: int,
        threads: int,
        /,
    ) -> float: ...
    def count(self, blob: bytes, /) -> int: ...
    def decode(
        self, blob: bytes, rows: NDArray[np.int64] | None, threads: int, /
    ) -> NDArray[np.float32]: ...
    def pack_query(
        self,
        keypoints: NDArray[np.float32],
        descriptors: NDArray[Any],
        budget: int,
        precision: float,
        sizes: bool,
        angles: bool,
        bytes_per_vector: float,
        /,
    ) -> tuple[bytes, NDArray[np.int64]]: ...
    def unpack_query(self, packet: bytes, /) -> tuple[NDArray[np.float32], ...]: ...
