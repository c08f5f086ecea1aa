"""The output is the input, cell for cell, with columns added."""

import numpy as np
import openpyxl
import polars as pl
import pytest

from cumulo.core.errors import InputError
from cumulo.tables.reading.reader import read_table
from cumulo.tables.writing.writer import build_output_frame, write_table

ADDED = {"cluster": pl.Series([2, None]), "distance": np.array([0.5, np.nan])}


@pytest.fixture
def rewrite(tmp_path):
    def rewrite(content, name="out.csv", added=ADDED, used=()):
        (tmp_path / "in.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        write_table(read_table(tmp_path / "in.txt"), [added], tmp_path / name, used=used)
        return tmp_path / name

    return rewrite


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'id,r,x\n0877076,NA,1.50\n"01", EU ,?',
            'id,r,x,cluster,distance\n0877076,NA,1.50,2,0.5\n"01", EU ,?,,\n',
        ),
        ("a;b\r\n1,5;2\r\n3;4\r\n", "a;b;cluster;distance\r\n1,5;2;2;0,5\r\n3;4;;\r\n"),
        ('a,b\n"1,5",2\n3,4\n', 'a,b,cluster,distance\n"1,5",2,2,"0,5"\n3,4,,\n'),
        ('a,b\n"x\r\n""y""",1\n5" nail,2\n', 'a,b,cluster,distance\n"x\r\n""y""",1,2,0.5\n5" nail,2,,\n'),
        ("a,b,c\n1,2,3,,\n4,5\n", "a,b,c,cluster,distance\n1,2,3,2,0.5\n4,5,,,\n"),
        ("sep=;\na;b\n1;2\n3;4\n", "sep=;\na;b;cluster;distance\n1;2;2;0.5\n3;4;;\n"),
        ("a,b\nx^2,1\nc,2\n", "a,b,cluster,distance\nx^2,1,2,0.5\nc,2,,\n"),
        ("1,2\n3,4\n", "column_1,column_2,cluster,distance\n1,2,2,0.5\n3,4,,\n"),
        ("a,Cluster\n1,2\n3,4\n", "a,Cluster,cluster_2,distance_2\n1,2,2,0.5\n3,4,,\n"),
        (
            "T\n\na,b\n,kg\nx,1\n\ny,2\nTotal,3\n",
            "a,b,cluster,distance\n,kg,,\nx,1,2,0.5\ny,2,,\nTotal,3,,\n",
        ),
        ("a  b\n1  2\n3  4\n", "a,b,cluster,distance\n1,2,2,0.5\n3,4,,\n"),
    ],
)
def test_text_records_round_trip(rewrite, before, after):
    assert rewrite(before).read_bytes() == after.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_output_keeps_encoding(rewrite, encoding):
    written = rewrite("âge\tcafé\n1\t2\n3\t4\n".encode(encoding)).read_bytes()
    assert written == "âge\tcafé\tcluster\tdistance\n1\t2\t2\t0.5\n3\t4\t\t\n".encode(encoding)


@pytest.mark.parametrize("name", ["out.dat", "out.tsv"])
def test_aligned_text_can_be_read_again(rewrite, name):
    table = read_table(rewrite("  a     b\n1.5     2\n  3   400\n", name))
    rows = np.array([table.numbers(name) for name in ("a", "b", "cluster", "distance")]).T
    np.testing.assert_array_equal(rows, [[1.5, 2, 2, 0.5], [3, 400, np.nan, np.nan]])


def test_added_text_is_quoted(rewrite):
    written = rewrite("a\n1\n2\n", added={"p(x, y)": np.array(['say "a"', "b"])}).read_text()
    assert written == 'a,"p(x, y)"\n1,"say ""a"""\n2,b\n'


@pytest.mark.parametrize("cell", ["=1+1", "{=A1}", "@SUM(A1)", "http://example.com", "<r><t>&</t></r>"])
def test_text_stays_text_in_excel(rewrite, cell):
    sheet = openpyxl.load_workbook(rewrite(f"=name,x\n{cell},1\nb,2\n", "out.xlsx")).active
    assert [(c.value, c.data_type, c.hyperlink) for c in sheet["A"][:2]] == [
        ("=name", "s", None),
        (cell, "s", None),
    ]


def test_used_columns_become_numbers_unless_lossy(rewrite):
    content = "id;card;price;n;x\n007;12345678901234567;5 €;1;1.234,5\n008;12345678901234568;6 €;2;NA\n"
    used = ["id", "card", "price", "x"]
    first = ("007", "12345678901234567", "5 €", 1, 1234.5, 2, 0.5)
    rows = list(openpyxl.load_workbook(rewrite(content, "out.xlsx", used=used)).active.values)
    assert (rows[1], rows[2][4:]) == (first, ("NA", None, None))
    path = rewrite(content, "out.parquet", used=used)
    frame = pl.read_parquet(path)
    assert (frame.row(0), frame.row(1)[4:], frame["n"].dtype) == (first, (None, None, None), pl.Int64)
    assert build_output_frame(read_table(path.with_name("in.txt")), [ADDED], used=used).equals(frame)


def test_standard_output(tmp_path, capfd):
    (tmp_path / "in.csv").write_text("a\n1\n2\n")
    write_table(read_table(tmp_path / "in.csv"), [ADDED], "-")
    assert capfd.readouterr().out == "a,cluster,distance\n1,2,0.5\n2,,\n"


@pytest.mark.parametrize(
    ("content", "name", "added", "message"),
    [
        ("a\n1\n2\n", "in.txt", ADDED, "overwrite the input"),
        ("a\n1\n2\n", "out.json", ADDED, "End its name"),
        ("café\n1\n2\n".encode("cp1252"), "out.csv", {"group": np.array(["a", "股"])}, "encoding"),
        pytest.param(f"a,b\n1,{'x' * 40_000}\n2,y\n", "out.xlsx", ADDED, "32,767", id="long cell"),
    ],
)
def test_failed_write_leaves_no_file(rewrite, tmp_path, content, name, added, message):
    with pytest.raises(InputError, match=message):
        rewrite(content, name, added)
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


def test_changed_input_raises(tmp_path):
    (tmp_path / "in.csv").write_text("a\n1\n2\n")
    table = read_table(tmp_path / "in.csv")
    (tmp_path / "in.csv").write_text("a\n0\n1\n2\n")
    with pytest.raises(InputError, match="changed"):
        write_table(table, [ADDED], tmp_path / "out.csv")


def test_excel_keeps_all_digits(rewrite):
    numbers = read_table(rewrite("x\n0.30000000000000004\n1e-300\n", "out.xlsx")).numbers("x")
    assert numbers.tolist() == [0.1 + 0.2, 1e-300]


@pytest.mark.parametrize(
    ("data_sheet", "summary_sheet"), [("Shops", "Summary"), ("SUMMARY", "Cluster summary")]
)
def test_summary_sheet_follows_data(tmp_path, data_sheet, summary_sheet):
    pl.DataFrame({"x": [1.5, 2.5]}).write_excel(tmp_path / "in.xlsx", data_sheet)
    summary = [["Two segments"], [], ["=name", np.int64(3), np.float32(0.5), np.nan, None]]
    write_table(read_table(tmp_path / "in.xlsx"), [ADDED], tmp_path / "out.xlsx", summary=iter(summary))
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert book.sheetnames == [data_sheet, summary_sheet]
    assert list(book[summary_sheet].values) == [("Two segments", None, None), (None,) * 3, ("=name", 3, 0.5)]
    assert book[summary_sheet]["A3"].data_type == "s"
