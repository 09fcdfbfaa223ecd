"""Text files as people save them."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import featpress as fp
from featpress.io import read_vectors, write_vectors
from featpress.io.text_layout import read_records, unquote_field
from source_files import ROWS, assert_lossy, read_ids, run_round_trip

pytestmark = pytest.mark.usefixtures("in_tmp_path")

VALUES = ROWS[:40].astype("f8").round(5).astype("f4")
CELLS = [[f"{value:.5f}" for value in row] for row in VALUES]
WORDS = ["007", "nan", "1e5", "NA", "#", '"', "é", ",", *(f"w{index}" for index in range(32))]
SPACED_WORDS = ["the", ". . .", "\xa0", "at a@b.c", *WORDS[4:]]
TEXTS = ["007", 'a, "b"', "two\nlines", "", *WORDS[4:]]
NAMES = [f"e{index}" for index in range(16)]


def join_lines(rows, delimiter=",", ending="\n"):
    return "".join(delimiter.join(row) + ending for row in rows)


def write_csv(rows, **options):
    file = io.StringIO()
    csv.writer(file, **options).writerows(rows)
    return file.getvalue()


def add_labels(labels, cells=CELLS):
    return [[str(label), *row] for label, row in zip(labels, cells, strict=True)]


LISTS = [[f"[{', '.join(row)}]"] for row in CELLS]
FILES = {
    "plain.csv": join_lines(CELLS),
    "crlf.csv": join_lines(CELLS, ending="\r\n"),
    "cr.csv": join_lines(CELLS, ending="\r"),
    "unterminated.csv": join_lines(CELLS).rstrip(),
    "spaces.csv": join_lines(CELLS, ", "),
    "trailing.csv": ",".join("abcdefghijklmnop") + "\n" + join_lines(CELLS, ending=",\n"),
    "bom.csv": "\ufeff" + join_lines([NAMES, *CELLS]),
    "title.csv": "My vectors\n\n" + join_lines([NAMES, *CELLS]) + ",,,\n  \n",
    "comment.csv": "# " + join_lines([NAMES, *CELLS[:9]]) + "# more\n" + join_lines(CELLS[9:]),
    "pandas.csv": join_lines([["", *map(str, range(16))], *add_labels(range(40))]),
    "numbered.csv": join_lines([list(map(str, range(16))), *CELLS]),
    "wavelengths.csv": join_lines([["", *map(str, range(400, 432, 2))], *add_labels(range(40))]),
    "dropped_columns.csv": join_lines([list(map(str, [0, 1, *range(5, 19)])), *CELLS]),
    "named.csv": join_lines([["user_id", *"abcdefghijklmnop"], *add_labels(range(40))]),
    "ids.csv": join_lines(add_labels(range(100, 500, 10))),
    "label_last.csv": join_lines([*row, "cat"] for row in CELLS),
    "labels.csv": write_csv([["text", *NAMES], *add_labels(TEXTS)]),
    "quoted.csv": write_csv(add_labels(TEXTS), quoting=csv.QUOTE_ALL),
    "lists.csv": write_csv([["text", "embedding"], *add_labels(TEXTS, LISTS)]),
    "reordered.csv": join_lines(row[5:] + row[:5] for row in [NAMES, *CELLS]),
    "semicolons.csv": join_lines([NAMES, *CELLS], ";"),
    "decimal_comma.csv": join_lines(CELLS, ";").replace(".", ","),
    "tokens.tsv": join_lines(add_labels(WORDS), "\t"),
    "aligned.txt": join_lines([cell.rjust(10) for cell in row] for row in CELLS).replace(",", ""),
    "glove.txt": join_lines(add_labels(SPACED_WORDS), " "),
    "word2vec.vec": "40 16\n" + join_lines(add_labels(WORDS), " ", " \n"),
    "numbers.txt": "40 16\r\n" + join_lines(add_labels([1.5] * 40), " ", "\r\n"),
}


def write_file(name, text):
    Path(name).write_bytes(text.encode(errors="surrogateescape"))


@pytest.mark.parametrize("name", FILES)
def test_variants_give_the_same_rows_and_are_restored_byte_for_byte(name):
    write_file(name, FILES[name])
    np.testing.assert_array_equal(read_vectors(name), VALUES, strict=True)
    np.testing.assert_array_equal(run_round_trip(name, f"restored.{name}"), VALUES)
    assert Path(f"restored.{name}").read_bytes() == Path(name).read_bytes()


@pytest.mark.parametrize(
    ("name", "id_column", "expected"),
    [
        ("labels.csv", "text", TEXTS),
        ("quoted.csv", "label", TEXTS),
        ("lists.csv", "1", TEXTS),
        ("tokens.tsv", "label", WORDS),
        ("glove.txt", None, SPACED_WORDS),
        ("word2vec.vec", None, WORDS),
        ("decimal_comma.csv", None, list(range(40))),
    ],
)
def test_labels_stay_text_when_the_vectors_are_lossy(name, id_column, expected):
    write_file(name, FILES[name])
    assert read_ids(name, id_column) == expected
    # A model fitted on so few rows would make the lossless archive the smaller one.
    decoded = run_round_trip(name, f"restored.{name}", 12, model=fp.DescriptorCodec.fit(ROWS))
    assert_lossy(decoded, VALUES)
    np.testing.assert_array_equal(read_vectors(f"restored.{name}"), decoded, strict=True)
    assert read_ids(f"restored.{name}", id_column) == expected


@pytest.mark.parametrize("number_format", ["%.18e", "%.6f", "%.5g", "%.9g", "%r", "%s"])
def test_numbers_are_not_stored_twice(number_format):
    values = ROWS if number_format == "%s" else ROWS.tolist()
    write_file("x.csv", join_lines([number_format % value for value in row] for row in values))
    assert read_vectors("x.csv").dtype == np.float32
    assert sum(fp.compress("x.csv", "archive.fpz").content_bytes.values()) < 400


def test_the_dtype_keeps_every_digit():
    write_file("x.csv", "0.5,1.5\n16777217.0,0.1\n")
    assert read_vectors("x.csv").tolist() == [[0.5, 1.5], [16777217, 0.1]]
    assert read_vectors("x.csv", dtype="float32").dtype == np.float32
    with pytest.raises(ValueError, match=r"line 1 has '0\.5', which uint8 cannot hold"):
        read_vectors("x.csv", dtype="uint8")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt", "vec"])
@pytest.mark.parametrize(
    "rows",
    [ROWS, np.c_[np.arange(300), ROWS], np.arange(60).reshape(15, 4), ROWS[:1], ROWS[:, :1]],
    ids=["float32", "whole_column", "integers", "one_row", "one_column"],
)
def test_written_files_are_read_back(rows, suffix):
    write_vectors(f"x.{suffix}", rows)
    np.testing.assert_array_equal(read_vectors(f"x.{suffix}"), rows)


def replace_cell(row, column, text):
    cells = [list(each) for each in CELLS]
    cells[row][column] = text
    return join_lines(cells)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (replace_cell(0, 0, "n/a"), r"line 1, column 1, has 'n/a'"),
        (replace_cell(20, 15, "−0.5"), r"line 21, column 16, has '−0.5'"),
        (replace_cell(5, 3, ""), "line 6, column 4, has no value"),
        (replace_cell(9, 3, "1,2"), "line 10 has 17 fields"),
        (replace_cell(0, 3, "1,2"), "line 1 has 17 fields"),
        (replace_cell(30, 0, '"1'), "line 31 has an unbalanced quote"),
        (join_lines(CELLS)[:-30], "line 40 has 13 fields"),
        (join_lines(add_labels([0, 1] * 20)), r"label or a value.*2\.\.17 without"),
        (join_lines(LISTS), r"line 1, column 1, has '\[-0"),
        ("1,234;2,345\n" * 3, "line 1, column 1, has '1,234'"),
        ("41 16\n" + join_lines(add_labels(WORDS), " "), "line 1 declares 41 rows"),
        (FILES["glove.txt"].replace("w9 ", "w9 0.5 "), "line 18 has 18 fields"),
        (join_lines(CELLS).encode("utf-16-le").decode(), "UTF-16"),
        ("a,1.5,2.5\nb,2.5,0.5\nTotal,4.0,3.0\n", "line 3 is the total"),
        ("(0.5),1.5,2.5\n(0.6),2.5,0.5\n", r"line 1, column 1, has '\(0\.5"),
        ("1 3:0.5 7:1\n0 2:0.5 9:1\n", "svmlight"),
        ("a,b\n", "no line of numbers"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_errors_name_the_cause_and_the_line(text, message):
    write_file("x.csv", text)
    with pytest.raises(ValueError, match=message):
        read_vectors("x.csv")


def test_columns_can_be_selected():
    write_file("x.csv", join_lines(add_labels([0, 1] * 20)))
    np.testing.assert_array_equal(read_vectors("x.csv", column="2..17"), VALUES)
    write_file("y.csv", join_lines([[f"{stem}{i}" for stem in "ab" for i in range(8)], *CELLS]))
    with pytest.raises(ValueError, match=r"'a0\.\.a7', 'b0\.\.b7'"):
        read_vectors("y.csv")
    np.testing.assert_array_equal(read_vectors("y.csv", column="b*"), VALUES[:, 8:])


def test_labels_that_are_not_utf8_are_restored_but_are_not_ids():
    write_file("x.txt", FILES["glove.txt"].replace("w9", "caf\udce9"))
    run_round_trip("x.txt", "y.txt")
    assert Path("y.txt").read_bytes() == Path("x.txt").read_bytes()
    with pytest.raises(ValueError, match=r"caf.* is not UTF-8"):
        read_ids("x.txt")


def test_integers_that_float64_would_round_are_kept_or_named():
    timestamps = [str(1_700_000_000_123_456_789 + 7 * row) for row in range(len(CELLS))]
    Path("first.csv").write_text(
        join_lines([["time", *"abcdefghijklmnop"], *add_labels(timestamps)])
    )
    fp.compress("first.csv", "first.fpz", 8)
    fp.decompress("first.fpz", "restored.csv")
    restored = Path("restored.csv").read_text().splitlines()[1:]
    assert [line.partition(",")[0] for line in restored] == timestamps

    text = join_lines([*row[:3], time, *row[3:]] for time, *row in add_labels(timestamps))
    Path("middle.csv").write_text(text)
    with pytest.raises(ValueError, match=f"line 1 has the integer {timestamps[0]}"):
        fp.compress("middle.csv", "middle.fpz", 8)
    fp.compress("middle.csv", "middle.fpz")
    fp.decompress("middle.fpz", "copy.csv")
    assert Path("copy.csv").read_text() == text

    Path("ids.csv").write_text(f"5,{timestamps[0]},3\n1,2,3\n")
    with pytest.raises(ValueError, match="line 1 has the integer"):
        read_vectors("ids.csv", dtype="int64")


def test_quoted_fields_may_exceed_the_csv_modules_limit():
    texts = ['a, "b"\n' * 5 + "c" * csv.field_size_limit(), *TEXTS[1:]]
    write_file("x.csv", write_csv([["text", "embedding"], *add_labels(texts, LISTS)]))
    np.testing.assert_array_equal(read_vectors("x.csv"), VALUES)
    assert read_ids("x.csv", "text") == texts


@given(st.lists(st.lists(st.text('a,"\r\n ', max_size=5), min_size=2, max_size=4), max_size=4))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_records_have_the_fields_that_the_csv_module_wrote(rows):
    write_file("x.csv", write_csv(rows))
    records = read_records(Path("x.csv"), ",")
    assert [list(map(unquote_field, record.fields)) for record in records] == rows


def test_a_lossy_float64_archive_is_updated_from_its_restored_text():
    write_vectors("x.csv", np.random.default_rng(0).standard_normal((300, 32)))
    decoded = run_round_trip("x.csv", "restored.csv", 12)
    assert (decoded.dtype, read_vectors("restored.csv").dtype) == (np.float64, np.float32)
    fp.update_archive("archive.fpz", "restored.csv")
    with fp.Archive("archive.fpz") as archive:
        np.testing.assert_array_equal(archive[:], decoded, strict=True)
