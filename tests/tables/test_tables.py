import gzip
import zipfile

import pytest

from medprep.errors import UsageError
from medprep.tables import read_table

TEXT = "Image Id,label\n007,é\n1.10,\nNA,x y\n"
ROWS = [["007", "é"], ["1.10", ""], ["NA", "x y"]]


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "t.csv")


SAVED = {
    "plain": TEXT,
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "declared separator": "sep=;\n" + TEXT.replace(",", ";"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-32": TEXT.encode("utf-32"),
    "windows": TEXT.encode("cp1252"),
    "title": "Labels of 2024\n\n" + TEXT,
    "padded title": "Labels,\n,\n" + TEXT,
    "blank rows": TEXT.replace("\n", "\n\n,\n"),
    "empty columns": TEXT.replace("\n", ",,\n"),
    "short row": TEXT.replace("1.10,", "1.10"),
    "repeated header": TEXT.replace("NA", "Image Id,label\nNA"),
    "gzip": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_text(tmp_path, content):
    table = read(tmp_path, content)
    assert (table.columns, list(table.rows)) == (["Image Id", "label"], ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("cell", ["Müller", "€5", "±2 µm", "512\N{MULTIPLICATION SIGN}512"])
def test_a_lone_accent_or_sign_is_not_taken_for_another_encoding(tmp_path, encoding, cell):
    assert read(tmp_path, f"id,x\n{cell},1\n".encode(encoding)).rows == [[cell, "1"]]


def test_a_cell_that_names_an_encoding_does_not_choose_it(tmp_path):
    assert read(tmp_path, "id,note\nMüller,charset=windows-1252\n").column(0) == ["Müller"]


def test_a_very_wide_table_reads_like_any_other(tmp_path):
    rows = [["id", *(f"label{n}" for n in range(300))], ["007", *"01" * 150], ["8", *[""] * 300]]
    table = read(tmp_path, "\n".join(map(",".join, rows)))
    assert (table.rows, table.column(2)) == (rows[1:], ["1", ""])


def test_a_zip_is_read_past_the_litter_of_macos(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", TEXT)
        archive.writestr("__MACOSX/._t.csv", "\0")
    assert list(read_table(tmp_path / "t.zip").rows) == ROWS


def test_a_workbook_gives_cells_as_shown(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (["Title"], ["id", "n"], [7, 2.0], ["1.10", None]):
        book.active.append(row)
    book.active["A3"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert (list(table.rows), list(table.lines)) == ([["007", "2"], ["1.10", ""]], [3, 4])


def test_parquet_nulls_are_blank(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"id": ["007", "b"], "n": [1.0, None]}), tmp_path / "t.parquet")
    assert list(read_table(tmp_path / "t.parquet").rows) == [["007", "1"], ["b", ""]]


@pytest.mark.parametrize(
    "text", ["a,1 3\nb,5 2\n", "img1,\nimg2,5 2\n", "a,\nb,5 2\n", "a.png,cat\nb.png,dog\n"]
)
def test_a_first_row_of_data_is_kept(tmp_path, text):
    table = read(tmp_path, text)
    assert (table.has_header, len(table.rows)) == (False, 2)


def test_lines_count_blank_rows_and_cells_of_several_lines(tmp_path):
    assert list(read(tmp_path, 'id,note\n\na,"x\ny"\nb,z\n').lines) == [3, 5]


def test_a_cell_may_take_megabytes(tmp_path):
    assert len(read(tmp_path, "id,rle\na," + "1 2 " * 10**6).column(1)[0]) == 4 * 10**6


def test_columns_are_found_loosely_and_listed_when_missing(tmp_path):
    table = read(tmp_path, TEXT)
    assert table.find("other", "IMAGE_ID") == 0
    with pytest.raises(UsageError, match=r"--group site.*'Image Id', 'label'"):
        table.require("site", "--group")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("id,n\na,1\nb,2,3\n", "line 3: 3 cells"),
        ('id,n\na,"1\nb,2\n', "line 2: a quoted cell"),
        ("id,n\na,\0\n", "not text"),
        ("id\na\n".encode("utf-16-le"), "with a byte-order mark"),
        ("id,n\na\0,bc\n", "not text"),
        # A fixed time, or the test has another name in each worker.
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "Cannot read"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content)
