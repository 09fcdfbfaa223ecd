from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._core.projection import OrthoProjection

class NeighborSearch:
    def __init__(self, queries: NDArray[np.generic], k: int, metric: str, /) -> None: ...
    def add(self, rows: NDArray[np.generic], threads: int, /) -> None: ...
    def result(self) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...

def match(
    descriptors: NDArray[np.generic],
    others: NDArray[np.generic],
    ratio: float,
    mutual: bool,
    threads: int,
    /,
) -> NDArray[np.int64]: ...

class LBP:
    def __init__(
        self,
        points: int,
        radius: float,
        mapping: str,
        grid_rows: int,
        grid_cols: int,
        normalize: bool,
        sqrt: bool,
        /,
    ) -> None: ...
    @property
    def n_bins(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    def codes(self, stack: NDArray[Any], /) -> NDArray[np.uint32]: ...
    def counts(self, stacks: list[NDArray[Any]], threads: int, /) -> NDArray[np.int64]: ...
    def histogram(self, stacks: list[NDArray[Any]], threads: int, /) -> NDArray[np.float32]: ...
    def project(
        self, stacks: list[NDArray[Any]], projection: OrthoProjection, threads: int, /
    ) -> NDArray[np.float32]: ...

class VisualWords:
    def __init__(self, centers: NDArray[np.float32], levels: int, /) -> None: ...
    @staticmethod
    def fit(
        rows: NDArray[Any], n_words: int, seed: int, iterations: int, levels: int, threads: int, /
    ) -> VisualWords: ...
    @staticmethod
    def from_bytes(data: bytes, /) -> VisualWords: ...
    def to_bytes(self) -> bytes: ...
    @property
    def n_words(self) -> int: ...
    @property
    def dimension(self) -> int: ...
    @property
    def levels(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    def centers(self) -> NDArray[np.float32]: ...
    def assign(self, rows: NDArray[Any], threads: int, /) -> NDArray[np.int64]: ...
    def histogram(
        self,
        rows: NDArray[Any],
        xy: NDArray[np.float32],
        width: float,
        height: float,
        threads: int,
        /,
    ) -> NDArray[np.int64]: ...
    def project(
        self,
        rows: NDArray[Any],
        projection: OrthoProjection,
        xy: NDArray[np.float32],
        width: float,
        height: float,
        threads: int,
        /,
    ) -> NDArray[np.float32]: ...
