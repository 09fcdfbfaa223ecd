"""Frozen archives of each source format restore what they were made from.

Running this file writes the archives that are missing. Never rewrite one.
"""

import contextlib
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from store_files import hdf5_content

FIXTURES = Path(__file__).resolve().parent / "fixtures" / "sources"
ROWS = (np.arange(24, dtype="<f4").reshape(6, 4) ** 2 - 100) / 8
IDS = list("abcdeé")
SHAPE_HEADER = struct.pack("<II", *ROWS.shape)


def write_parquet(path, rows=ROWS):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(make_table(pa, rows), path)


def write_arrow(path):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"id": IDS} | {f"e{index}": ROWS[:, index] for index in (2, 0, 1, 3)})
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


def make_table(pa, rows):
    vectors = pa.array([None, *rows.tolist(), []], pa.list_(pa.float32()))
    return pa.table({"id": list(map(str, range(len(vectors)))), "v": vectors}, metadata={"a": "b"})


def write_shards(path):
    path.mkdir()
    write_parquet(path / "part-2.parquet", ROWS[:2])
    write_parquet(path / "part-10.parquet", ROWS[2:])
    (path / "README.md").write_text("notes")


def write_safetensors(path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    tensors = {"ids": np.arange(6), "v": ROWS.astype(bfloat16), "z": np.ones(3, "u1")}
    pytest.importorskip("safetensors.numpy").save_file(tensors, path, {"a": "b"})


def make_hdf5_writer(datasets):
    def write_hdf5(path):
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(datasets)

    return write_hdf5


def make_text_writer(header, template):
    lines = (template.format(label, *row) for label, row in zip(IDS, ROWS, strict=True))
    text = header + "".join(lines)
    return lambda path: path.write_text(text, "utf-8", newline="")


WRITERS = {
    "half.f16bin": lambda path: path.write_bytes(SHAPE_HEADER + ROWS.astype("<f2").tobytes()),
    "truth.ibin": lambda path: path.write_bytes(SHAPE_HEADER + bytes(range(96)) + ROWS.tobytes()),
    "columns.npy": lambda path: np.save(path, np.asfortranarray(ROWS, ">f8")),
    "arrays.npz": lambda path: np.savez(path, ids=IDS, v=ROWS),
    "tensors.safetensors": write_safetensors,
    "lists.parquet": write_parquet,
    "values.arrow": write_arrow,
    "shards": write_shards,
    "labels.csv": make_text_writer(
        "\ufeffid,e1,e0,e2,e3\r\n", '"{}",{:.3f},{:.3f},{:.3f},{:.3f}\r\n'
    ),
    "words.vec": make_text_writer("6 4\n", "{} {} {} {} {:g} \n"),
    "matrix.h5": make_hdf5_writer({"data/v": ROWS, "ids": IDS}),
    "vibe.hdf5": make_hdf5_writer({"train": ROWS[:4], "learn": ROWS[4:], "test": -ROWS}),
    "descriptors.h5": make_hdf5_writer({"a.jpg": ROWS[:4], "b.jpg": ROWS[4:]}),
    "global.h5": make_hdf5_writer({f"{i}.jpg/global_descriptor": ROWS[i] for i in range(6)}),
}


def read_content(path):
    """What must be restored: a library's view of a container, or else the bytes."""
    if path.is_dir():
        return {file.name: read_content(file) for file in path.iterdir()}
    if path.suffix in (".h5", ".hdf5"):
        return hdf5_content(path)
    if path.suffix == ".parquet":
        table = pytest.importorskip("pyarrow.parquet").read_table(path)
    elif path.suffix == ".arrow":
        table = pytest.importorskip("pyarrow").ipc.open_stream(str(path)).read_all()
    else:
        return path.read_bytes()
    return table.schema.to_string(), table.to_pylist()


@pytest.mark.parametrize("name", WRITERS)
def test_a_frozen_archive_restores_its_source(tmp_path, name):
    WRITERS[name](source := tmp_path / name)
    fp.decompress(FIXTURES / f"{name}-v2.fpz", restored := tmp_path / f"restored-{name}")
    assert read_content(restored) == read_content(source)


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        for name, write in WRITERS.items():
            write(source := Path(directory, name))
            with contextlib.suppress(FileExistsError):
                fp.compress(source, FIXTURES / f"{name}-v2.fpz")
