"""The vectors of a safetensors file: one 2-D tensor."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpress._core import FormatError
from featpress._extras import require
from featpress.io.reader import (
    OUTPUT_COLUMN,
    Chunks,
    make_missing_error,
    parse_dtype,
    select_column,
)
from featpress.io.vectors import UNTYPED_FORMAT, Region, RowLayout, VectorFile, write_rows

_HEADER_SIZE = struct.Struct("<Q")
_DTYPE_NAMES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("uint", "int", "float")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}


class SafetensorsFile(VectorFile):
    """An open safetensors file. `column` names the tensor."""

    def _read_layout(self, column: str | None, dtype: DTypeLike | None) -> RowLayout:
        self.format = "safetensors"
        safetensors = require("safetensors")
        try:
            with safetensors.safe_open(self.path, "numpy"):
                pass
        except safetensors.SafetensorError as error:
            raise FormatError(str(error)) from error
        # The library has validated the header, but does not expose the tensors' offsets.
        (header_size,) = _HEADER_SIZE.unpack(self.read_bytes(0, _HEADER_SIZE.size))
        self._tensors = json.loads(self.read_bytes(_HEADER_SIZE.size, header_size).tobytes())
        self._tensors.pop("__metadata__", None)
        self._data_start = _HEADER_SIZE.size + header_size
        candidates = {
            # The width of a float does not matter to the selection, and bfloat16 needs an import.
            name: np.dtype(_DTYPE_NAMES[tensor["dtype"].replace("BF", "F")])
            for name, tensor in self._tensors.items()
            if tensor["dtype"] in _DTYPE_NAMES and len(tensor["shape"]) == 2 and tensor["shape"][1]
        }
        selected = select_column(self.path, "tensor", candidates, column)
        self.regions = [Region(0, self._data_start)]
        for name, tensor in sorted(self._tensors.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = tensor["data_offsets"]
            if name != selected and end > start:
                item_size = max(1, (end - start) // int(np.prod(tensor["shape"])))
                self.regions.append(Region(self._data_start + start, end - start, item_size))
        return self._get_layout(selected, *self._tensors[selected]["shape"])

    def _get_layout(self, name: str, row_count: int, n_features: int) -> RowLayout:
        tensor = self._tensors[name]
        dtype = parse_dtype(_DTYPE_NAMES[tensor["dtype"]]).newbyteorder("<")
        return RowLayout(row_count, n_features, dtype, self._data_start + tensor["data_offsets"][0])

    def _read_ids(self, id_column: str) -> NDArray[Any]:
        names = [name for name, tensor in self._tensors.items() if tensor["dtype"][0] in "IU"]
        if id_column not in names:
            raise make_missing_error(self.path, "integer tensor", id_column, names)
        shape = self._tensors[id_column]["shape"]
        layout = self._get_layout(id_column, int(np.prod(shape)), 1)
        return self._read_rows(layout, range(layout.rows)).reshape(shape)


def write_safetensors(
    path: Path, shape: tuple[int, int], dtype: np.dtype[Any], chunks: Chunks
) -> None:
    """Write `chunks`, which total `shape`, as one tensor. The library's writer cannot stream."""
    codes = [code for code, name in _DTYPE_NAMES.items() if name == dtype.name]
    if not codes:
        raise ValueError(f"safetensors cannot hold {dtype.name}")
    offsets = [0, shape[0] * shape[1] * dtype.itemsize]
    tensor = {"dtype": codes[0], "shape": shape, "data_offsets": offsets}
    header = json.dumps({OUTPUT_COLUMN: tensor}, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(_HEADER_SIZE.pack(len(header)) + header)
        write_rows(file, UNTYPED_FORMAT, shape, dtype, chunks, write_header=False)
