"""The projection of a histogram, computed from its events without keeping the bins."""

from collections.abc import Buffer, Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core
from featpress._arrays import as_bytes, as_contiguous, as_numeric
from featpress.projection import OrthoProjection, core_of

_CORE_BINS = frozenset(map(np.dtype, ("u1", "u2", "u4", "u8", "i4", "i8")))


class HistogramSketch:
    """Running totals that stand for a histogram of `projection.n_features` bins.

    Its size follows the number of components, however many bins and events there are. A sketch
    has one writer at a time: give each thread its own, and add them with `+`.

    Args:
        projection: The projection that `value` applies to the histogram.
    """

    __slots__ = ("__weakref__", "_core")

    def __init__(self, projection: OrthoProjection) -> None:
        self._core = _core.HistogramSketch(core_of(projection))

    @property
    def projection(self) -> OrthoProjection:
        """The projection that `value` applies."""
        return OrthoProjection._wrap(self._core.projection())

    def add(self, bins: ArrayLike, weights: ArrayLike | None = None) -> None:
        """Add events to the histogram. A call that raises ValueError changes nothing.

        Args:
            bins: Each event's bin, in [0, n_features): an integer or an array of any shape.
            weights: One finite number, or one per event; they may be negative. The default is 1.
        """
        if weights is None and self._core.add_if_clean(bins):
            return
        events = as_numeric(bins, "bins")
        if events.dtype in _CORE_BINS:
            events = as_contiguous(events, events.dtype)
        elif events.dtype.kind in "iu":
            events = as_contiguous(events, f"{events.dtype.kind}{max(4, events.itemsize)}")
        elif events.size:
            raise ValueError(f"bins must be integers, got dtype {events.dtype}")
        else:
            events = events.astype(np.uint8)
        if weights is not None:
            weights = as_numeric(weights, "weights")
            if weights.shape not in ((), events.shape):
                raise ValueError(
                    f"weights must be one number or have shape {events.shape}, got {weights.shape}"
                )
            weights = as_contiguous(np.broadcast_to(weights, events.shape), np.float64)
        self._core.add(events, weights)

    def value(self) -> NDArray[np.float64]:
        """The projected histogram, (n_components,)."""
        return self._core.value()

    def __iadd__(self, other: HistogramSketch) -> Self:
        if not isinstance(other, HistogramSketch):
            return NotImplemented
        self._core.merge(other._core)
        return self

    def __add__(self, other: HistogramSketch) -> Self:
        return self.__copy__().__iadd__(other)

    def __radd__(self, other: int) -> Self:
        return self.__copy__() if other == 0 else NotImplemented  # sum() starts from 0.

    def __copy__(self) -> Self:
        return type(self)(self.projection).__iadd__(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def to_bytes(self) -> bytes:
        """The projection's settings and the value, in 8 bytes per component and 34 more."""
        return self._core.to_bytes()

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """Load `data` from `to_bytes`, ready for more events. Corrupt bytes raise FormatError."""
        sketch = cls.__new__(cls)
        sketch._core = _core.HistogramSketch.from_bytes(as_bytes(data))
        return sketch

    def __reduce__(self) -> tuple[Callable[[Buffer], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"HistogramSketch({self.projection!r})"
