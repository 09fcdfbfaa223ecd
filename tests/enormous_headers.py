"""Small files with valid checksums whose headers claim enormous sizes, for test_limits.py.

`python enormous_headers.py GROUP` reads each file of a group under a 1 GB address-space limit, and
prints the outcomes as JSON. It writes to the current directory.
"""

import io
import itertools
import json
import resource
import struct
import sys
import zipfile
import zlib
from compression import zstd
from functools import partial
from pathlib import Path

import numpy as np

import featpress as fp
import fuzz_targets
from code_samples import load_fixture
from featpress._core import LosslessCodec
from featpress.cli import main
from featpress.io.images import read_image
from fuzz_index import add_checksum
from fuzz_targets import CODEC, FIXTURES, read_fixture
from lossless_rows import load_fixtures
from reference_archive import Archive as ReferenceArchive
from reference_decoder import read_sections

UINT32_MAX = 2**32 - 1
PADDING = bytes(99)
ARCHIVE_HEADER_SIZE = 52


def pack_varints(*numbers):
    data = bytearray()
    for number in numbers:
        while number > 127:
            data.append(number & 127 | 128)
            number >>= 7
        data.append(number)
    return bytes(data)


HUGE = pack_varints(2**60)


def write_file(name, data):
    Path(name).unlink(missing_ok=True)  # Truncating a file makes ext4 flush it.
    Path(name).write_bytes(data)
    return name


def overwrite(data, offset, field):
    return (data[:offset] + field + data[offset + len(field) :])[: len(data)]


def pack_sections(sections):
    return b"".join(tag + pack_varints(len(data)) + data for tag, data in sections.items())


def make_version_1_claims():
    """Yield (name, function that reads the file), as do the other `make_*_claims`."""
    whole = read_fixture("vectors-v1.fpz")
    grown = whole.replace(b'"shape":[', b'"shape":[999999999999')
    manifest_size = int.from_bytes(whole[-16:-12], "little") + len(grown) - len(whole)
    claims = {
        "model": b"FPDC\1" + pack_varints(4096, 4096, 4096) + bytes(40_000),
        "blob": b"FB\1" + struct.pack("<I", CODEC.identity) + HUGE + PADDING,
        "packet": b"\x20" + HUGE + PADDING,
        "objects": b"FPPT\1" + struct.pack("<IB", 4096, 16) + PADDING,
        "archive": overwrite(grown, len(grown) - 16, struct.pack("<I", manifest_size)),
    }
    for target, data in claims.items():
        yield target, partial(getattr(fuzz_targets, target), data)


def make_model_claims():
    sections = read_sections(read_fixture("model-v2-clusters.fpm")[5:-4])
    payloads = {
        "section length": b"HEAD" + HUGE + PADDING,
        "skipped section length": b"note" + HUGE + PADDING,
        "rank": pack_sections(sections | {b"BASE": HUGE + sections[b"BASE"][1:]}),
    }
    for counts in [(2**31, 1, 1), (8, 2**31, 2**31), (8, 1, 2**31), (4096, 4096, 4096)]:
        header = {b"HEAD": pack_varints(*counts) + b"\0", b"CENT": bytes(4 + 4 * 4096)}
        payloads[f"features, transforms, clusters = {counts}"] = pack_sections(sections | header)
    for name, payload in payloads.items():
        yield name, partial(fp.DescriptorCodec.from_bytes, add_checksum(b"FPDC\2" + payload))


def pack_embedding(n_features, dimension):
    center = bytes(8 * min(dimension, 4096))
    return struct.pack("<QIQd", n_features, dimension, 0, 1) + center


def make_quantizer_claims():
    trained = struct.pack("<IBhB", 16, 6, 0, 0)
    payloads = {
        "bytes_per_vector": struct.pack("<IBQQ", UINT32_MAX, 0, 2**40, 0),
        "n_features": struct.pack("<IBQQ", 16, 0, 2**63, 0),
        "embedding n_features": trained + pack_embedding(2**63, 8) + PADDING,
        "embedding dimension": trained + pack_embedding(2**40, 2**28) + PADDING,
        "mixture length": trained + pack_embedding(8, 8) + HUGE + PADDING,
    }
    for name, payload in payloads.items():
        yield name, partial(fp.Quantizer.from_bytes, add_checksum(b"FPQZ\1" + payload))


def pack_untrained_index(
    bytes_per_vector=16, n_features=8, center_count=0, string_bytes=0, row_count=0
):
    model = struct.pack("<BIHQQI", 0, bytes_per_vector, 0, n_features, 0, 32)
    rows = struct.pack("<BqQ", string_bytes > 0, -1, string_bytes)
    lists = struct.pack("<IBH", row_count, 1, 0) + 2 * struct.pack("<IBH", 0, 1, 0)
    return model + pack_varints(center_count) + rows + lists + bytes(64)


def pack_trained_index(rest, transform_count=1, list_count=1, limit_count=0, dimension=4096):
    """`rest` starts at the global rotation."""
    header = struct.pack("<BIHHIIQf", 0, 16, transform_count, list_count, 1, 10, 100, 1)
    residuals = np.ones(list_count, "<f4").tobytes()
    embedding = pack_embedding(dimension, dimension)
    return header + pack_varints(limit_count) + residuals + embedding + rest + PADDING


def make_index_claims():
    assert fp.Index.from_bytes(add_checksum(b"FPIX\1" + pack_untrained_index())).n_features == 8
    centroid = b"\0\4" + bytes(4 * 4096)
    payloads = {
        "bytes_per_vector": pack_untrained_index(bytes_per_vector=UINT32_MAX, n_features=2**40),
        "n_features": pack_untrained_index(n_features=2**63),
        "center length": pack_untrained_index(center_count=2**40),
        "string table size": pack_untrained_index(string_bytes=2**40),
        "list rows": pack_untrained_index(row_count=2**30),
        "penalty limits": pack_trained_index(b"", limit_count=2**40),
        "dimension": pack_trained_index(b"", dimension=2**28),
        "float centroids": pack_trained_index(b"\0\4", list_count=65_535),
        "byte centroids": pack_trained_index(b"\0\1", list_count=65_535),
        "rotation matrix": pack_trained_index(b"\1\4"),
        "rotation rank": pack_trained_index(b"\2" + HUGE),
        "transforms": pack_trained_index(centroid, transform_count=65_535),
        "row code groups": pack_trained_index(centroid + b"\0" + HUGE),
        "row code coefficients": pack_trained_index(centroid + b"\0\1" + HUGE + b"\1\1\0"),
    }
    empty_image_table = add_checksum(struct.pack("<4sBBbI", b"FPII", 1, 0, 0, 0))
    for name, payload in payloads.items():
        data = add_checksum(b"FPIX\1" + payload)
        yield name, partial(fp.Index.from_bytes, data)
        yield f"{name}, mmap", partial(fp.Index.load, write_file("a.fpi", data), mmap=True)
        yield f"{name}, image index", partial(fp.ImageIndex.from_bytes, empty_image_table + data)
    tables = {
        "image count": struct.pack("<I", UINT32_MAX),
        "image name length": struct.pack("<II3fH", 1, 0, 0, 0, 1, 65_535),
    }
    for name, table in tables.items():
        yield name, partial(fp.ImageIndex.from_bytes, add_checksum(b"FPII\1\0\0" + table))


def pack_lossless_model(n_features, sections=b""):
    """A model for uint8 rows."""
    return add_checksum(b"FPLM\1\0\1" + pack_varints(n_features) + sections)


def pack_archive(body, record, record_size=None):
    fields = ARCHIVE_HEADER_SIZE + len(body), record_size or len(record), zlib.crc32(record)
    slot = add_checksum(struct.pack("<QII", *fields))
    return b"\x89FPZ\r\n\x1a\n\2\0\0\0" + 2 * slot + body + record


def rebuild_archive(fixture, chunks=None, manifest=None, n_features=None, row_count=None):
    """`fixture` in one commit, with the given sections, manifest keys, width or block row count."""
    data = read_fixture(fixture)
    archive = ReferenceArchive(data)
    element_type = data[struct.unpack_from("<Q", data, 12)[0] + 16]
    for section, chunk in (chunks or {}).items():
        fields = archive.sections[section][0][1:] if archive.sections[section] else (0, 0, 0)
        archive.sections[section] = [(chunk, *fields)]
    body, entries = b"", b""
    for section, stored in archive.sections.items():
        for chunk, codec, model, stored_row_count in stored:
            fields = section, codec, model, stored_row_count and (row_count or stored_row_count)
            position = len(chunk), zlib.crc32(chunk), ARCHIVE_HEADER_SIZE + len(body)
            entries += struct.pack("<BBHIIIQ", *fields, *position)
            body += chunk
    text = zlib.compress(json.dumps(archive.manifest | (manifest or {})).encode())
    layout = element_type, n_features or archive.width, archive.norm, len(text)
    record = bytes(16) + struct.pack("<BIdI", *layout) + text + entries
    return pack_archive(body, record)


def replace_records(fixture, edit):
    """`fixture`, after `edit` has changed the list of its source's JSON records in place."""
    archive = ReferenceArchive(read_fixture(fixture))
    records = list(map(json.loads, archive.read_stream(0).splitlines()))
    edit(records)
    text = "".join(f"{json.dumps(record)}\n" for record in records).encode()
    streams = [["structure", 1, len(text)], *archive.manifest["streams"][1:]]
    return rebuild_archive(fixture, {2: b"\0\0" + zstd.compress(text)}, {"streams": streams})


def read_archive(data):
    with fp.Archive(write_file("a.fpz", data), threads=1) as archive:
        for name in archive.images:
            archive.keypoints(name), archive.descriptors(name)
        archive[-1]
    Path("restored").unlink(missing_ok=True)
    fp.decompress("a.fpz", "restored", threads=1)


def make_archive_claims():
    lossy, lossless, images = "offsets-v2.fpz", "sources/half.f16bin-v2.fpz", "colmap-v2.fpz"
    for fixture in (lossy, lossless, images):
        read_archive(rebuild_archive(fixture))
    whole = rebuild_archive(lossless)
    streams = ReferenceArchive(whole).manifest["streams"]
    body_size = struct.unpack_from("<Q", whole, 12)[0]
    body, record, size = (
        whole[ARCHIVE_HEADER_SIZE:body_size],
        whole[body_size:],
        struct.pack("<I", 2**29),
    )
    claims = {
        "commit record size": pack_archive(body, record, record_size=2**29),
        "previous record size": pack_archive(body, overwrite(record[:29], 8, size) + bytes(4)),
        "manifest size": pack_archive(body, overwrite(record, 29, size)),
        "chunk size": pack_archive(body, overwrite(record, len(record) - 16, size)),
    }
    for fixture in (lossy, lossless):
        claims[f"n_features of {fixture}"] = rebuild_archive(fixture, n_features=UINT32_MAX)
        claims[f"block rows of {fixture}"] = rebuild_archive(fixture, row_count=UINT32_MAX)
        claims[f"one long row of {fixture}"] = rebuild_archive(
            fixture, n_features=2**26, row_count=1
        )
    claims |= {
        "inflated manifest": rebuild_archive(lossless, manifest={"source_name": "a" * 2**21}),
        "stream count": rebuild_archive(lossless, manifest={"streams": streams * 1000}),
        "stream size": rebuild_archive(lossless, manifest={"streams": [["a", 1, 2**40]] * 3}),
        "stream width": rebuild_archive(lossless, manifest={"streams": [["a", 2**40, 0]] * 3}),
        "source header size": replace_records(
            lossless, lambda records: records[0].update(before=[[2, 2**40]])
        ),
        "npz row count": replace_records(
            "sources/arrays.npz-v2.fpz",
            lambda records: next(each for each in records if "rows" in each).update(rows=2**40),
        ),
        "npz member size": replace_records(
            "sources/arrays.npz-v2.fpz", lambda records: records[1].update(size=2**40)
        ),
    }
    zstd_frame = b"\x28\xb5\x2f\xfd\xe0" + struct.pack("<Q", 2**40) + b"\x0b\0\0\0"
    image = b"\0\1a\0\x18"  # A name, and the range of all 24 rows.
    chunks = {
        "row map row count": (lossless, 65, HUGE + b"\0\1"),
        "row map range": (lossless, 65, b"\1\0" + HUGE),
        "stream chunk columns": (lossless, 2, b"\1\2" + HUGE + b"\1" + PADDING),
        "stream chunk rows": (lossless, 2, b"\1\2\1" + HUGE + PADDING),
        "Zstandard content size": (lossless, 2, b"\0\0" + zstd_frame),
        "lossless model n_features": (lossless, 0, pack_lossless_model(2**60)),
        "lossless section length": (lossless, 0, pack_lossless_model(16, b"\1" + HUGE)),
        "lossless dictionary rows": (lossless, 0, pack_lossless_model(16, b"\3\x09" + HUGE)),
        "lossless dictionary size": (lossless, 1, b"\1\0\2" + HUGE + PADDING),
        "lossy model section length": (lossy, 0, b"FPAMCODE" + HUGE + PADDING),
        "exponent matrix size": (lossy, 1, b"\4" + HUGE + PADDING),
        "exact cell count": (lossy, 1, b"\x08" + HUGE + PADDING),
        "seek table size": (lossy, 1, b"\x10" + HUGE + PADDING),
        "image name size": (images, 64, b"\0" + HUGE + PADDING),
        "image row count": (images, 64, b"\0\1a\0" + HUGE + b"\0\0"),
        "image array shape": (
            images,
            64,
            image + b"\1\2\0\1\2" + pack_varints(2**20, 2**20) + b"\0",
        ),
    }
    for name, (fixture, section, chunk) in chunks.items():
        claims[name] = rebuild_archive(fixture, {section: chunk})
    for name, data in claims.items():
        yield name, partial(read_archive, data)


def make_parquet_archive_claims():
    fixture = "sources/lists.parquet-v2.fpz"
    data = replace_records(fixture, lambda records: records[0].update(schema=2**40))
    yield "schema size", partial(read_archive, data)


def make_hdf5_archive_claims():
    def set_shape(record_index, shape, records):
        records[record_index][4] = shape

    for name, arguments in {"vectors": (2, [2**40, 4]), "strings": (3, [2**40])}.items():
        data = replace_records("sources/matrix.h5-v2.fpz", partial(set_shape, *arguments))
        yield f"shape of {name}", partial(read_archive, data)


def pack_npy(shape, dtype="<f4", fortran_order=False):
    file = io.BytesIO()
    header = {"descr": dtype, "fortran_order": fortran_order, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def pack_npz(members, claimed_size=None):
    """`members` are arrays or npy files. The zip directory gives `claimed_size` for each."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            with archive.open(f"{name}.npy", "w") as member:
                member.write(content) if isinstance(content, bytes) else np.save(member, content)
            entry = archive.getinfo(f"{name}.npy")
            entry.file_size = claimed_size or entry.file_size
    return file.getvalue()


def run_command(*arguments):
    """Run the subcommand alone, so that its exception is not turned into an exit status."""
    Path("output.npz").unlink(missing_ok=True)
    main.get_command(None, arguments[0]).main(list(arguments[1:]), standalone_mode=False)


def make_vector_file_claims():
    npy = pack_npy((2**30, 128)) + PADDING
    files = {
        "rows.npy": npy,
        "columns.npy": pack_npy((1, 2**40)) + PADDING,
        "fortran.npy": pack_npy((2**20, 2**20), fortran_order=True) + PADDING,
        "header.npy": b"\x93NUMPY\2\0" + struct.pack("<I", UINT32_MAX) + PADDING,
        "shape.npz": pack_npz({"rows": npy}),
        "entry.npz": pack_npz({"rows": npy}, len(npy) - len(PADDING) + 2**39),
        "rows.vec": b"999999999999 2\na 0.5 1.5\nb 2.5 3.5\n",
        "columns.vec": b"2 999999999999\na 0.5 1.5\nb 2.5 3.5\n",
    }
    for suffix in ("fvecs", "bvecs", "ivecs"):
        files[f"columns.{suffix}"] = struct.pack("<i", 2**31 - 1) + PADDING
    for suffix in ("fbin", "f16bin", "u8bin", "i8bin", "ibin", "bin", "u8bin.crop_nb_2000000000"):
        files[f"rows.{suffix}"] = struct.pack("<II", UINT32_MAX, 128) + PADDING
        files[f"columns.{suffix}"] = struct.pack("<II", 1, UINT32_MAX) + PADDING
    yield from make_reads(files)


def make_reads(files):
    for name, data in files.items():
        yield name, partial(fp.io.read_vectors, write_file(name, data))
        yield f"{name}, compress", partial(fp.compress, name, "output.fpz", threads=1)


def make_sparse_file_claims():
    project = partial(run_command, "project", "-m", "2", "--threads", "1")
    one = np.zeros(1, np.int64)
    csr = {"format": "csr", "shape": (1, 9), "data": [1.0], "indices": one, "indptr": [0, 1]}
    files = {
        "csr-rows.npz": csr | {"shape": (2**40, 9)},
        "csr-entries.npz": csr | {"indptr": [0, 2**40]},
        "csr-data.npz": csr | {"data": pack_npy((2**40,))},
        "csc-columns.npz": csr | {"format": "csc", "shape": (9, 2**40)},
        "coo-data.npz": csr | {"format": "coo", "row": one, "col": one, "data": pack_npy((2**40,))},
    }
    for name, members in files.items():
        yield name, partial(project, write_file(name, pack_npz(members)), "output.npz")
    svmlight = write_file("rows.svm", b"999999999999 9\n1 0:0.5\n")
    yield svmlight, partial(project, svmlight, "output.npz", "--features", "9")

    projected = dict(np.load(FIXTURES / "projected-v1.npz"))
    settings = json.loads(str(projected["settings"]))
    changes = {
        "vectors": {"vectors": pack_npy((2**40, settings["n_components"]))},
        "n_components": {"settings": json.dumps(settings | {"n_components": 2**40})},
    }
    for name, change in changes.items():
        path = write_file("projected.npz", pack_npz(projected | change))
        yield f"projected {name}", partial(run_command, "recover", path, "output.npz")


def make_safetensors_claims():
    files = {"header.safetensors": struct.pack("<Q", 2**40) + PADDING}
    for name, end in {"shape": len(PADDING), "offsets": 2**40}.items():
        tensor = {"dtype": "U8", "shape": [2**20, 2**20], "data_offsets": [0, end]}
        header = json.dumps({"rows": tensor}).encode()
        files[f"{name}.safetensors"] = struct.pack("<Q", len(header)) + header + PADDING
    yield from make_reads(files)


def pack_tiff(**changes):
    """An 8-bit gray image of 4 by 4 pixels in one uncompressed strip, except for `changes`."""
    codes = {"width": 256, "height": 257, "bits": 258, "compression": 259, "photometric": 262}
    codes |= {"offset": 273, "samples": 277, "strip_rows": 278, "strip_size": 279}
    tags = dict(zip(codes, (4, 4, 8, 1, 1, 8, 1, UINT32_MAX, 16), strict=True)) | changes
    entries = b"".join(struct.pack("<HHII", codes[name], 4, 1, tags[name]) for name in codes)
    return b"II*\0" + struct.pack("<I16xH", 24, len(codes)) + entries + bytes(4)


def make_image_claims():
    assert read_image(write_file("a.tif", pack_tiff())).shape == (4, 4)
    files = {
        "pixels.tif": pack_tiff(width=2**20, height=2**20),
        "strip.tif": pack_tiff(width=2**15, height=2**15, strip_size=2**30),
        "deflate.tif": pack_tiff(width=2**15, height=2**15, bits=64, compression=8),
        "samples.tif": pack_tiff(width=2**10, height=2**10, samples=65_535, compression=8),
        "strip-size.tif": pack_tiff(strip_size=UINT32_MAX, compression=8),
        "pixels.pgm": b"P5 1000000 1000000 255\n" + PADDING,
    }
    for name, data in files.items():
        yield name, partial(read_image, write_file(name, data))


def list_valid_files():
    """Yield (name, data, function that reads data like it after repairing its checksums)."""

    def parse(owner, data):
        owner.from_bytes(add_checksum(data))

    def decode_block(model, row_count, block):
        LosslessCodec.from_bytes(model).decode(block, row_count)

    yield "model", read_fixture("model-v2-low-rank.fpm")[:-4], partial(parse, fp.DescriptorCodec)
    for owner, kind, part in [(fp.Quantizer, "quantizer", "model"), (fp.Index, "index", "file")]:
        for name, parts in load_fixture(kind).items():
            yield f"{kind} {name}", parts[part].tobytes()[:-4], partial(parse, owner)
    fixtures = load_fixtures()
    for name in ("row dictionary", "timestamps"):
        yield f"lossless model {name}", fixtures[name][0][:-4], partial(parse, LosslessCodec)
    for name, (model, block, rows) in fixtures.items():
        if name in ("int8", "row dictionary", "categories", "float32 decimals", "histograms"):
            yield f"lossless block {name}", block, partial(decode_block, model, len(rows))
    yield "archive", read_fixture("sources/truth.ibin-v2.fpz"), fuzz_targets.archive


def make_overwritten_files():
    """Valid files with a large number at each offset in turn, so that no size field is missed.

    A number that lands in other data can leave the file valid.
    """
    fields = [b"\xff\xff", struct.pack("<I", 2**28), pack_varints(2**28)]
    for name, seed, read_file in list_valid_files():
        for offset, field in itertools.product(range(len(seed)), fields):
            read = partial(read_file, overwrite(seed, offset, field))
            yield f"{name}, {field.hex()} at byte {offset}", read


CLAIMS = {
    "version 1": make_version_1_claims,
    "models": make_model_claims,
    "quantizers": make_quantizer_claims,
    "indexes": make_index_claims,
    "archives": make_archive_claims,
    "Parquet archives": make_parquet_archive_claims,
    "HDF5 archives": make_hdf5_archive_claims,
    "vector files": make_vector_file_claims,
    "sparse files": make_sparse_file_claims,
    "safetensors": make_safetensors_claims,
    "images": make_image_claims,
}


def get_outcome(read):
    """The type and message of the exception that `read()` raises, or "accepted"."""
    try:
        read()
    except Exception as error:
        cause = error.__cause__ if isinstance(error.__cause__, MemoryError) else error
        return f"{type(cause).__name__}: {cause}"
    return "accepted"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    make_files = (CLAIMS | {"every offset": make_overwritten_files})[sys.argv[1]]
    print(json.dumps({name: get_outcome(read) for name, read in make_files()}))
