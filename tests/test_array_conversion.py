"""Array arguments as other libraries hold them give the result of a plain array."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
from featpress._arrays import as_numeric

ROWS = np.random.default_rng(0).integers(0, 100, (6, 8)).astype(np.float32)  # Exact in bfloat16.
PROJECTION = fp.OrthoProjection(8, 4)


class Tensor:
    """Exports an array through DLPack only."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class GradientTensor(Tensor):
    """Like a bfloat16 PyTorch tensor, exports nothing until it is detached and widened."""

    def __init__(self, array, requires_grad=True, dtype="torch.bfloat16"):
        self.array, self.requires_grad, self.dtype = array, requires_grad, dtype

    def detach(self):
        return GradientTensor(self.array, False, self.dtype)

    def float(self):
        return GradientTensor(self.array, self.requires_grad, "torch.float32")

    def __dlpack__(self, **options):
        if self.requires_grad or self.dtype != "torch.float32":
            raise BufferError("cannot export")
        return super().__dlpack__(**options)


class DeviceTensor(Tensor):
    """Like a GPU tensor, exports to the CPU only on request."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):
            raise BufferError("unsupported device")
        return super().__dlpack__(**options)


def assert_same_rows(values):
    np.testing.assert_array_equal(as_numeric(values, "X"), ROWS)
    np.testing.assert_allclose(PROJECTION.transform(values), PROJECTION.transform(ROWS), atol=1e-4)
    assert fp.nearest(values, values)[1].ravel().tolist() == list(range(len(ROWS)))


def test_plain_array_is_not_copied():
    assert as_numeric(ROWS, "X") is ROWS
    assert np.shares_memory(as_numeric(Tensor(ROWS), "X"), ROWS)


@pytest.mark.parametrize("tensor_type", [Tensor, GradientTensor, DeviceTensor])
def test_dlpack_tensors(tensor_type):
    assert_same_rows(tensor_type(ROWS))
    assert_same_rows([tensor_type(row) for row in ROWS])


def test_bfloat16():
    rows = ROWS.astype(pytest.importorskip("ml_dtypes").bfloat16)
    for values in (rows, list(rows), [list(row) for row in rows], Tensor(rows)):
        assert as_numeric(values, "X").dtype == np.float32
        assert_same_rows(values)


def test_arrow_columns_and_tables():
    pa = pytest.importorskip("pyarrow")
    padded = [[0.0] * 8, *ROWS.tolist()]
    for list_type in (
        pa.list_(pa.float32()),
        pa.large_list(pa.float64()),
        pa.list_(pa.float16(), 8),
        pa.list_view(pa.float32()),
    ):
        column = pa.array(padded, list_type)[1:]
        assert_same_rows(column)
        assert_same_rows(pa.chunked_array([column[:2], column[2:]]))
        assert_same_rows(pa.table({"embedding": column}))
        assert PROJECTION.transform(column[:0]).shape == (0, 4)
    assert_same_rows(pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS))
    assert_same_rows(pa.table({str(index): values for index, values in enumerate(ROWS.T)}))
    for rows, message in (
        ([[1.0], None], "null in row 1"),
        ([[1.0, 2.0], [1.0, 2.0], [1.0, None]], "null in row 2"),
        ([[1.0], [1.0, 2.0]], "row 1 has length 2"),
    ):
        with pytest.raises(ValueError, match=message):
            as_numeric(pa.array(rows), "X")


def test_pandas_columns_and_frames():
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    column = pd.Series(list(ROWS), index=range(10, 16))
    assert_same_rows(column)
    assert_same_rows(column.to_numpy())
    assert_same_rows(column.to_frame())
    assert_same_rows(column.astype(pd.ArrowDtype(pa.list_(pa.float32()))))
    for dtype in ("float32", "Float32", "Int64", "float32[pyarrow]"):
        assert_same_rows(pd.DataFrame(ROWS).astype(dtype))
    for values, message in (
        (pd.Series([ROWS[0], None]), "null in row 1"),
        (pd.DataFrame({"a": [1, 2, None]}, dtype="Float32"), r"X\['a'\] has a null in row 2"),
        (pd.DataFrame({"id": list("abcdef"), "embedding": list(ROWS)}), "'id' holds values"),
    ):
        with pytest.raises(ValueError, match=message):
            as_numeric(values, "X")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"a": 1}, "got dict with dtype object; pass a NumPy array, .* DLPack"),
        ([["a"]], "got list with dtype <U1"),
        ([[1, None]], "dtype object"),
        (scipy.sparse.csr_array(ROWS), "got scipy.csr_array"),
        ([ROWS[0], ROWS[1, :3]], r"row 1 has shape \(3,\)"),
        (Tensor(np.array(["a"])), "Tensor .* that DLPack cannot export"),
    ],
)
def test_error_names_the_argument_type(values, message):
    with pytest.raises(ValueError, match=message):
        as_numeric(values, "X")


def test_masked_rows_in_a_list_are_rejected():
    masked = np.ma.masked_equal(ROWS, ROWS[3, 2])
    for values in (list(masked), tuple(masked), [list(row) for row in masked], [list(masked)]):
        with pytest.raises(ValueError, match="masked"):
            as_numeric(values, "X")
    assert_same_rows(list(np.ma.masked_less(ROWS, 0)))


def test_no_optional_library_is_imported():
    program = (
        "import sys, featpress as fp; fp.nearest([[1.0]], ([2.0],));"
        "sys.exit(bool({'pandas', 'pyarrow', 'ml_dtypes'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
