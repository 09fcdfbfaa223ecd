"""Converts lists, tensors, Arrow data and pandas data to NumPy arrays.

An object of an optional library can exist only once that library is in `sys.modules`, so the type
tests here import nothing.
"""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._extras import require

ACCEPTED_TYPES = (
    "a NumPy array, a nested list, a DLPack tensor (PyTorch, JAX), an Arrow list column or table, "
    "or a pandas column or DataFrame"
)
_SCALAR_TYPES = (int, float, complex, str, bytes, np.generic)
_DLPACK_CPU = 1


def convert_to_array(values: Any, name: str) -> NDArray[Any]:
    """Return `values` as a plain array, without a copy where its memory layout allows that.

    bfloat16 and the other `ml_dtypes` types become float32, which holds them exactly. Masked and
    null values raise ValueError; `name` is the argument's name in error messages.
    """
    if isinstance(values, list | tuple):
        return _convert_sequence(values, name)
    if _is_instance(values, "pandas", "DataFrame"):
        return _convert_dataframe(values, name)
    if _is_instance(values, "pandas", "Series"):
        return _convert_series(values, name)
    if _is_instance(values, "pyarrow", "Table", "RecordBatch"):
        return _join_columns(list(zip(values.column_names, values.columns, strict=True)), name)
    if _is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return _convert_arrow(values, name)
    if np.any(getattr(values, "_mask", False)):
        raise ValueError(f"{name} has masked values; fill them first")
    is_tensor = hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray)
    array = _convert_tensor(values, name) if is_tensor else np.asarray(values)
    if array.dtype == object and array.ndim:  # For example, one array per element.
        return _convert_sequence(array.tolist(), name) if array.size else np.empty(array.shape)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def check_integer_columns(values: Any, rows: NDArray[Any], name: str) -> None:
    """If `values` is a table, raise ValueError if its converted `rows` have rounded an integer."""
    if _is_instance(values, "pandas", "DataFrame"):
        columns = list(values.items())
    elif _is_instance(values, "pyarrow", "Table", "RecordBatch"):
        columns = list(zip(values.column_names, values.columns, strict=True))
    else:
        return
    if len(columns) < 2 or rows.dtype.kind != "f":
        return
    for (label, column), converted in zip(columns, rows.T, strict=True):
        original = convert_to_array(column, name)
        if original.dtype.kind not in "iu":
            continue
        with np.errstate(invalid="ignore"):
            is_rounded = converted.astype(original.dtype) != original
        if is_rounded.any():
            row_index = is_rounded.argmax()
            raise ValueError(
                f"{name}[{label!r}] has {original[row_index]} in row {row_index}, which the rows' "
                f"{rows.dtype} would round; drop the column, or save the table as Parquet"
            )


def describe_type(values: object) -> str:
    """The qualified name of the type of `values`, such as `pandas.Series` or `list`."""
    package = type(values).__module__.partition(".")[0]
    return f"{package}.{type(values).__name__}".removeprefix("builtins.")


def _is_instance(values: object, module_name: str, *class_names: str) -> bool:
    module = sys.modules.get(module_name)
    return any(isinstance(values, getattr(module, class_name, ())) for class_name in class_names)


def _convert_sequence(items: Any, name: str) -> NDArray[Any]:
    if not all(issubclass(item_type, _SCALAR_TYPES) for item_type in set(map(type, items))):
        # np.asarray alone would drop the items' masks, and reject tensors that it cannot view.
        items = [
            item
            if type(item) is np.ndarray and item.dtype.kind != "O"
            else convert_to_array(item, f"{name}[{index}]")
            for index, item in enumerate(items)
        ]
        for index, item in enumerate(items):
            if item.shape != items[0].shape:
                raise ValueError(
                    f"{name} must be one array, with rows of one length: row {index} has shape "
                    f"{item.shape}, but row 0 has shape {items[0].shape}"
                )
    array = np.asarray(items)
    return array if array.dtype == object else convert_to_array(array, name)


def _convert_tensor(tensor: Any, name: str) -> NDArray[Any]:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    dtype_name = str(getattr(tensor, "dtype", "unknown"))
    if hasattr(tensor, "float") and ("bfloat16" in dtype_name or "float8" in dtype_name):
        tensor = tensor.float()  # PyTorch converts these itself, so its users need no ml_dtypes.
    try:
        device = None if tensor.__dlpack_device__()[0] == _DLPACK_CPU else "cpu"
        try:
            return np.from_dlpack(tensor, device=device)  # type: ignore[arg-type]
        except (BufferError, RuntimeError) as error:
            if "dtype" not in str(error):
                raise
            require("ml_dtypes")  # The import registers bfloat16 and float8 with from_dlpack.
            return np.from_dlpack(tensor, device=device)  # type: ignore[arg-type]
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if hasattr(tensor, "__array__"):  # A JAX array on several devices has only this route.
            with suppress(RuntimeError, TypeError):
                return np.asarray(tensor)
        raise ValueError(
            f"{name} is a {describe_type(tensor)} of dtype {dtype_name} that DLPack cannot export "
            f"({error}); pass a dense tensor in CPU memory"
        ) from error


def _convert_dataframe(frame: Any, name: str) -> NDArray[Any]:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
        return np.asarray(frame)
    return _join_columns(list(frame.items()), name)


def _convert_series(series: Any, name: str) -> NDArray[Any]:
    if isinstance(series.dtype, sys.modules["pandas"].ArrowDtype):
        return _convert_arrow(sys.modules["pyarrow"].array(series), name)
    # In NumPy's numeric dtypes, NaN is a value and not a null; its consumer reports it.
    if not (isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"):
        _check_no_nulls(series.isna().to_numpy(), name)
    return convert_to_array(series.to_numpy(), name)


def _convert_arrow(column: Any, name: str) -> NDArray[Any]:
    pyarrow = sys.modules["pyarrow"]
    if isinstance(column, pyarrow.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    shape = [len(column)]
    while True:
        if isinstance(column, pyarrow.ExtensionArray):
            column = column.storage
        if column.null_count:
            _check_no_nulls(np.asarray(column.is_null()).reshape(shape), name)
        if not hasattr(column, "value_lengths"):
            return np.asarray(column).reshape(shape)
        lengths = np.asarray(column.value_lengths())
        if len(lengths):
            shape.append(int(lengths[0]))
        elif hasattr(column.type, "list_size"):  # Otherwise the width is unknown, as for [].
            shape.append(column.type.list_size)
        if (differs := lengths != shape[-1]).any():
            index = int(differs.argmax())
            raise ValueError(
                f"{name} must be one array, with rows of one length: row "
                f"{index * shape[0] // len(lengths)} has length {lengths[index]}, but row 0 has "
                f"length {shape[-1]}"
            )
        column = column.flatten()


def _join_columns(columns: list[tuple[Any, Any]], name: str) -> NDArray[Any]:
    """The rows of a table that has one column of vectors, or one column per value."""
    arrays = [convert_to_array(column, f"{name}[{label!r}]") for label, column in columns]
    if len(arrays) == 1 and arrays[0].ndim > 1:
        return arrays[0]
    for (label, _), array in zip(columns, arrays, strict=True):
        if array.ndim > 1 or array.dtype.kind not in "biuf":
            content = "vectors" if array.ndim > 1 else f"values of dtype {array.dtype}"
            raise ValueError(
                f"{name} has {len(columns)} columns, and {label!r} holds {content}; pass only the "
                "column of vectors, or only columns of real numbers"
            )
    return np.stack(arrays, axis=1) if arrays else np.empty((0, 0))


def _check_no_nulls(is_null: NDArray[np.bool_], name: str) -> None:
    if is_null.any():
        row_index = np.argwhere(is_null)[0, 0]
        raise ValueError(f"{name} has a null in row {row_index}; fill or drop the nulls first")
