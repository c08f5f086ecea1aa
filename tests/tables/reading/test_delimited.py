"""Text files as people save them give the numbers of a clean file, or a message that names the remedy."""

import io
import re
import sys

import numpy as np
import pytest

from cumulo.core.errors import InputError
from cumulo.tables.reading.reader import read_table
from cumulo.tables.schema import ReadOptions

NAMES = ["income", "score", "age"]
ROWS = [
    [85210.25, 21.375, 75],
    [640.5, -6.5, 62],
    [1051602.75, 4.125, 63],
    [2770.25, 21.625, 35],
    [314, 2, 78],
]


def build_lines(separator=",", format_number=str):
    return [separator.join(NAMES), *(separator.join(map(format_number, row)) for row in ROWS)]


def join_lines(*parts, end="\n"):
    return "".join(line + end for part in parts for line in ([part] if isinstance(part, str) else part))


def format_german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read


def stack_numbers(table):
    return np.column_stack([table.numbers(c.name) for c in table.columns if c.type == "number"])


HEADER, *BODY = build_lines()
TOTALS = ",".join(str(total) for total in np.sum(ROWS, axis=0))
VARIANTS = {
    "clean": join_lines(build_lines()),
    "windows": join_lines(build_lines(), end="\r\n").encode("utf-8-sig"),
    "old mac": join_lines(build_lines(), end="\r"),
    "no last line end": join_lines(build_lines())[:-1],
    "dos end mark": join_lines(build_lines()) + "\x1a",
    "unicode text": join_lines(build_lines("\t"), end="\r\n").encode("utf-16"),
    "bars": join_lines(build_lines("|")),
    "spaces after commas": join_lines(build_lines(", ")),
    "all quoted": join_lines(build_lines(format_number=lambda number: f'"{number}"')),
    "semicolons": join_lines(build_lines(";")),
    "decimal commas": join_lines(build_lines(";", lambda number: str(number).replace(".", ","))),
    "quoted decimal commas": join_lines(build_lines(",", lambda number: f'"{format_german(number)}"')),
    "thousands commas": join_lines(build_lines(format_number=lambda number: f'"{number:,}"')),
    "thousands points": join_lines(build_lines(";", format_german)),
    "thousands spaces": join_lines(
        build_lines(";", lambda number: format_german(number).replace(".", "\u202f"))
    ),
    "swiss": join_lines(build_lines(";", lambda number: f"{number:,}".replace(",", "'"))),
    "dollars": join_lines(build_lines(format_number=lambda n: f'"${n:,}"' if n > 0 else f'"(${-n:,})"')),
    "euros": join_lines(build_lines(";", lambda number: format_german(number) + " €")).encode("cp1252"),
    "persian": join_lines(build_lines()).translate(
        {ord("0") + d: 0x6F0 + d for d in range(10)} | {ord("."): 0x66B}
    ),
    "typographic minus": join_lines(build_lines()).replace("-", "\N{MINUS SIGN}"),
    "aligned": join_lines("".join(f"{cell:>14}" for cell in row) for row in [NAMES, *ROWS]),
    "aligned decimal commas": join_lines(build_lines("   ", lambda number: str(number).replace(".", ","))),
    "savetxt": join_lines("# " + " ".join(NAMES), build_lines(" ")[1:]),
    "declared separator": join_lines("sep=;", build_lines(";")),
    "title": join_lines("Survey, second quarter", "", build_lines()),
    "padded title": join_lines("Survey 2024,,", ",,", build_lines()),
    "details": join_lines("Exported by,Ann", "Rows,5", "Version,2.1", build_lines()),
    "many comments": join_lines([f"# setting {n}, on, off, {n}" for n in range(80)], build_lines()),
    "comment among rows": join_lines(HEADER, BODY[:2], "# moved, twice, by hand, sorry", BODY[2:]),
    "group names": join_lines("Money,Person,", build_lines()),
    "units": join_lines(HEADER, "EUR,1/s,years", BODY),
    "dashes for units": join_lines(HEADER, "-,-,-", BODY),
    "empty rows": join_lines(HEADER, "", BODY[:2], ",,", "  ", BODY[2:], ",,", ""),
    "trailing separators": join_lines(line + "," for line in build_lines()),
    "trailing separators below the header": join_lines(HEADER, [line + ",," for line in BODY]),
    "empty first column": join_lines("," + line for line in build_lines()),
    "joined files": join_lines(HEADER, BODY[:3], HEADER, BODY[3:]),
    "bare totals": join_lines(build_lines(), TOTALS),
    "labelled totals": join_lines(build_lines(), "Total," + TOTALS.partition(",")[2]),
    "averages": join_lines(build_lines(), "Average,8.5,62.6"),
    "sums and means": join_lines(build_lines(), TOTALS.rpartition(",")[0].rpartition(",")[0] + ",8.525,62.6"),
    "bare totals on top": join_lines(HEADER, TOTALS, BODY),
    "currency codes": join_lines(HEADER, [f"USD {line}" for line in BODY]),
    "units in cells": join_lines(HEADER, [f"{a} kr,{b}°C,{c} kg" for a, b, c in ROWS]),
    "footnote": join_lines(build_lines(), "", "Source: a survey"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_variants_give_same_numbers(read, variant):
    table = read(VARIANTS[variant])
    assert [column.name for column in table.columns if column.type != "empty"] == NAMES
    np.testing.assert_array_equal(stack_numbers(table), ROWS)


def test_row_numbers_are_file_lines(read):
    table = read('Title\n\nname,x\n"two\nlines",1\n\nb,2\nc,4\nTotal,7\n')
    assert table.row_numbers.tolist() == [4, 7, 8]
    assert table.get_text("name").to_list() == ["two\nlines", "b", "c"]
    assert "row 9" in table.notes[-1]


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("1.5,2\n3,4\n", ["column_1", "column_2"], 2),
        ("1,2,3\n4,5,6\n7,8,9\n", ["column_1", "column_2", "column_3"], 3),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", ["column_1", "column_2", "column_3"], 2),
        ("Ann,1.5,2\nBob,3,4\n", ["column_1", "column_2", "column_3"], 2),
        ("A title\n1.5,2,7\n3,4,1\n", ["column_1", "column_2", "column_3"], 2),
        ("1999,2001\n2003,1998\n", ["column_1", "column_2"], 2),
        ("land,2019,2020\nPeru,1.5,2\nMali,3,4\n", ["land", "2019", "2020"], 2),
        ("id,2019,2020\n1,1.5,2\n2,3,4\n", ["id", "2019", "2020"], 2),
        ("0,1,2\n0.5,1.5,2\n7,3,4\n", ["0", "1", "2"], 2),
        (",0,1\n0,1.5,2\n1,3,4\n", ["column_1", "0", "1"], 2),
        ("# of rooms,price\n1,2\n3,4\n", ["# of rooms", "price"], 2),
        ("#,Na,K\n1,2,3\n2,4,5\n", ["#", "Na", "K"], 2),
        ("x,x, x ,x_2\n1,2,3,4\n", ["x", "x_3", "x_4", "x_2"], 1),
        ('"a" "b"\n"1" 5.1 3\n"2" 4.9 4\n', ["column_1", "a", "b"], 2),
        ("a,b\nAnn,5.1,3\nBob,4.9,4\n", ["column_1", "a", "b"], 2),
        ("Ann,1,,,\nBob,3,4,5,1\nCy,7,8,9,2\n", [f"column_{n}" for n in range(1, 6)], 3),
        (
            "       city  body mass\n0  New York        1.5\n1       Rio          2\n",
            ["column_1", "city", "body mass"],
            2,
        ),
        ("kind   x     y\nab 5.1   3.5\ncd 4.9   3.0\n", ["kind", "x", "y"], 2),
        (" a | b\n---+---\n 1 | 2\n 3 | 4\n(2 rows)\n", ["a", "b"], 2),
        ("name    x\nItem 1  2.5\nItem 2  3\n", ["name", "x"], 2),
        ("id,name,x\n,,-\n1,a,2\n2,b,4\n", ["id", "name", "x"], 2),
        ("land,100m,200m\nPeru,9.9,20\nMali,10.1,21\n", ["land", "100m", "200m"], 2),
        (",Sales,,Cost\nshop,2023,2024,2024\na,1,2,3\nb,4,5,7\n", ["shop", "2023", "2024", "2024_2"], 2),
        ("shop,opened,closed\na,1999,2004\nb,4,5\nc,7,9\n", ["shop", "opened", "closed"], 3),
        ("x\n1,5\n2,25\n", ["x"], 2),
        ("Body mass\n15\n22\n", ["Body mass"], 2),
        ("x,y\n", None, 0),
    ],
)
def test_header_detection(read, content, names, n_rows):
    if names is None:
        with pytest.raises(InputError, match="no rows"):
            read(content)
        return
    table = read(content)
    assert (table.names, table.n_rows) == (names, n_rows)


def test_header_option_resolves_ambiguous_first_row(read):
    content = "0,1\n0.5,2.5\n1.5,3.5\n"
    with pytest.raises(InputError, match=r"--header 1 .* --header 0"):
        read(content)
    assert read(content, header=1).n_rows == 2
    assert read(content, header=0).n_rows == 3


def test_aligned_text_allows_spaces_and_blank_cells(read):
    table = read(
        "city        mean rain   sun\nNew York         12.5     3\n"
        "Oslo                      4\nRio               7.5\n"
    )
    assert table.names == ["city", "mean rain", "sun"]
    assert table.get_text("city").to_list() == ["New York", "Oslo", "Rio"]
    np.testing.assert_array_equal(stack_numbers(table), [[12.5, 3], [np.nan, 4], [7.5, np.nan]])


@pytest.mark.parametrize("content", ["a\tb\n1,234\t1\n2,500\t2\n", "a;b\n1.234;1\n2.500;2\n"])
def test_ambiguous_decimal_error_names_option(read, content):
    with pytest.raises(InputError, match=r"'1[.,]234' in row 2.*--decimal"):
        read(content).numbers("a")
    mark, other = (",", ".") if "," in content else (".", ",")
    assert read(content, decimal=mark).numbers("a").tolist() == [1.234, 2.5]
    assert read(content, decimal=other).numbers("a").tolist() == [1234, 2500]


def test_late_cell_sets_decimal_of_other_columns(read):
    table = read("a;b\n" + "1.234;1\n" * 60_000 + "2;0,5\n")
    assert table.numbers("a")[0] == 1234
    assert table.decimal == ","


@pytest.mark.parametrize(
    ("late", "value"), [("2.5", 2.5), ("NA", np.nan), ('"1,234.5"', 1234.5), ("1e3", 1000)]
)
@pytest.mark.parametrize("count", [24_000, 90_000])
def test_late_cell_overrides_format_hint(read, late, value, count):
    numbers = read("a,b\n" + "7,1\n" * count + f"{late},1\n").numbers("a")
    np.testing.assert_array_equal(numbers[-2:], [7, value])


@pytest.mark.parametrize("cell", ["about 5", "<0.1", "inf", "1e999", "1,2,3", "12 kg"])
def test_stray_text_error_names_cell_and_missing_option(read, cell):
    content = f"a\tb\n1\t1\n2\t2\n{cell}\t3\n4\t4\n"
    table = read(content)
    assert table.get_column("a").type == "number"
    assert table.numbers("b").tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match=rf"'a' .*{re.escape(repr(cell))} in row 4.*--missing.*--exclude a"):
        table.numbers("a")
    np.testing.assert_array_equal(read(content, missing=(cell,)).numbers("a"), [1, 2, np.nan, 4])


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1.5", "2.5", "3,5"], {}, "'3,5' in row 4"),
        (["1,5", "2,5"], {"decimal": "."}, "Check --decimal"),
        (["$5", "$6", "€7"], {}, "one unit"),
        (["5%", "6%", "0.07"], {}, "one unit"),
        (["5 kg", "600 g", "7 kg"], {}, "'600 g' in row 3, while others are in kg"),
        (["1", "2", *(f"<0.{digit}" for digit in range(1, 8))], {}, "'<0.1' in row 4"),
    ],
)
def test_inconsistent_marks_and_units_raise(read, cells, options, message):
    with pytest.raises(InputError, match=message):
        read(join_lines("a;b", [f"{cell};1" for cell in cells]), **options).numbers("a")


@pytest.mark.parametrize("zero", [" $-   ", " -   € "])
def test_accounting_dash_is_zero(read, zero):
    assert read(f"a,b\n5,1\n{zero},2\n7,4\n").numbers("a").tolist() == [5, 0, 7]


def test_few_doses_with_text_are_categories(read):
    table = read("dose,x\n" + "10 mg,1\n20 mg,2\nplacebo,4\n" * 3)
    assert table.get_column("dose").type == "text"
    assert table.get_text("dose").to_list()[:3] == ["10 mg", "20 mg", "placebo"]


SHOPS = "shop,x,y\na,1,7\nb,2,5\nc,4,6\nd,9,3\n"


@pytest.mark.parametrize(
    "second", ["land,y,x\nPeru,1,2", "Staff\nland,men,women\nPeru,1,2", "land,2023,2024\nPeru,1,2"]
)
@pytest.mark.parametrize("blank", ["", ",,"])
def test_second_table_raises(read, blank, second):
    with pytest.raises(InputError, match="second table"):
        read(f"{SHOPS}{blank}\n{second}\n")


def test_missing_code_matches_by_value(read):
    np.testing.assert_array_equal(read("a\n1\n-999.0\n", missing=("-999",)).numbers("a"), [1, np.nan])


def test_column_types(read):
    table = read(
        "id,region,day,paid,none,order date,x\n0877076,NA,2024-01-31,TRUE,,45321,1\n"
        "1877076,EU,31.01.2024,false,NA,45322,?\n"
    )
    types = [column.type for column in table.columns]
    assert types == ["number", "text", "date", "boolean", "empty", "number", "number"]
    assert table.get_column("id").is_zero_padded
    assert table.get_text("id").to_list() == ["0877076", "1877076"]
    assert table.get_text("region").to_list() == ["NA", "EU"]
    assert table.get_text("x").to_list() == ["1", None]
    assert table.numbers("paid").tolist() == [1, 0]
    with pytest.raises(InputError, match="holds text"):
        table.numbers("region")


@pytest.mark.parametrize(
    ("content", "n_rows"),
    [
        ("firm,x,y\nShell,5,1\nTotal,7,2\nBP,3,4\n", 3),
        ("name,x,y\nAnn,5,1\nBob,7,2\nMax,3,4\n", 3),
        ("grade,x\nGood,5\nPoor,8\nAverage,3\n", 3),
        ("x,y\n0,0\n0,1\n1,0\n1,1\n2,2\n4,4\n", 6),
        ("x,y\n1,2\nNA,NA\n", 2),
        ("name,x\nAnn,1\nBob,\n", 2),
        ("shop,x\na,1\nb,2\nNorth total,3\nc,4\nd,8\nSouth total,12\nGrand total,15\n", 4),
        ("paid,x\nY,1\nN,2\nY,4\nN,3\n", 4),
        ("firm,x\nBP,1\nTotal,2\nBP,4\nTotal,3\n", 4),
        ("name,x\nAnn,error\nBob,2\nCy,4\n", 3),
        ("shop,x\na,1\nb,2\nc,9\nTotal,12\nMean,4\nMax,9\n", 3),
        ("shop,x\nTotal,12\na,1\nb,2\nc,9\n", 3),
        (SHOPS + "\nSummary\nShops,4\nBest,9\n", 4),
        (SHOPS + "\ne,4,1\nf,9,\n", 6),
        (SHOPS + '"e\nand son",4,1\nf,9,\n', 6),
        ("state,rate\na,1.5\nb,2.5\nTotal,1.9\n", 2),
    ],
)
def test_only_aggregate_rows_are_dropped(read, content, n_rows):
    assert read(content).n_rows == n_rows


def test_encoding_is_detected_after_ascii_prefix(read):
    content = "name,x\n" + "Ann,1\n" * 60_000 + "José Müller,2\n"
    for encoding in ("utf-8", "cp1252"):
        assert read(content.encode(encoding)).get_text("name")[-1] == "José Müller"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("\n ,\n", {}, "empty"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", {}, "Line 4 .* 3 cells"),
        ("a,b\n1,2\n3\n5,6,7\n8,9\n", {}, "Line 4 .* 3 cells"),
        pytest.param(
            "a,b\n" + "1,2\n" * 2000 + "3\n" * 256 + "4," * 257 + "5\n", {}, "258 cells", id="256 too many"
        ),
        ('a,b\n1,x\n2,"y\n3,z\n', {}, "Line 3 .* quotation mark"),
        ('a,b\n1,x\n2,"y\n3,"z\n4,w\n', {}, "Line 3 .* quotation mark"),
        ("a b c\n1 22 3\n444 5 6\n7 8\n", {}, "Line 4 .* 2 cells"),
        (b"a\n\xe9\n", {"encoding": "utf-8"}, "--encoding"),
        ("a\n1\n", {"encoding": "zip"}, "--encoding must be"),
        ("a\n1\n", {"separator": "::"}, "--separator"),
        ("a\n1\n", {"header": 9}, "--header"),
        ("a\n1\n", {"sheet": "one"}, "no sheets"),
        ('[\n{"a": 1, "b": 2, "c": 3}\n]', {}, "JSON"),
        ("[1, 2, 3, 4]\n[5, 6, 7, 8]\n", {}, "JSON"),
        ("<html><table><tr><td>1</td></tr></table></html>", {}, "HTML"),
        (b"\x1f\x8b\x08", {}, "Can't decompress"),
        (b"\xfd7zXZ", {}, "compressed"),
        ("x,y\n1,5,2\n1,25,3\n", {}, "Line 2 .* add any name"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "not a table"),
        pytest.param("1," * 100_001, {}, "100,000", id="too wide"),
        pytest.param("a," * 20_000 + "\n" + "1,2\n" * 5000, {}, "far fewer", id="too ragged"),
        pytest.param("x" * 2**24, {}, "a line of over", id="too long"),
    ],
)
def test_errors_name_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_missing_file_and_empty_directory_raise(tmp_path):
    for path, message in ((tmp_path / "no.csv", "No such file"), (tmp_path, "no Parquet files")):
        with pytest.raises(InputError, match=message):
            read_table(path)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(join_lines(build_lines(";")).encode())))
    np.testing.assert_array_equal(stack_numbers(read_table("-")), ROWS)


def test_awkward_files_match_plain_file(data):
    plain = np.loadtxt(data / "awkward/plain.csv", delimiter=",", skiprows=1)
    missing_counts = {"na-common": 5, "na-empty": 1, "na-other": 4}
    for path in sorted((data / "awkward").iterdir()):
        table = read_table(path, ReadOptions(encoding="cp1256" if path.stem == "cp1256" else None))
        expected, actual = plain.copy(), stack_numbers(table)
        expected[2 : 2 + missing_counts.get(path.stem, 0), 1] = np.nan
        if path.stem == "one-column":
            expected = expected[:, 1:2]
        elif path.stem == "unicode-minus":
            expected[3, 1] = -4.5
        elif path.stem == "zero-padded":
            assert table.columns[1].is_zero_padded
            expected[:, 1] = np.arange(100, 130)
        np.testing.assert_array_equal(actual, expected, err_msg=path.name)


@pytest.mark.parametrize(
    ("name", "shape", "last"),
    [
        ("Mall_Customers.csv", (200, 4), "spending_score"),
        ("Wholesale customers data.csv", (440, 8), "column_12"),
        ("EastWestAirlines.xlsx", (3999, 12), "Award?"),
        ("crime_data.csv", (50, 4), "Rape"),
        ("Temp_Tunisie.csv", (16, 14), "Region"),
        ("TemperatFrance.csv", (15, 16), "Région"),
        ("penguins-raw.csv", (344, 7), "Comments"),
        ("worldbank_fertility.csv", (264, 56), "column_63"),
    ],
)
def test_public_tables(data, name, shape, last):
    table = read_table(data / "tables" / name)
    assert (stack_numbers(table).shape, table.names[-1]) == (shape, last)


@pytest.mark.parametrize("separator", [";", "\t", "|"])
@pytest.mark.parametrize("top", [[], ["city;temp"], ["Report, 2024", "city;temp"]])
def test_decimal_comma_is_not_separator(read, separator, top):
    rows = [*top, "Paris;1,5", "Lyon;2,5", "Nice;30,0", "Metz;12,25", "Pau;7,75"]
    table = read(join_lines(rows).replace(";", separator))
    assert stack_numbers(table)[:, 0].tolist() == [1.5, 2.5, 30, 12.25, 7.75]


def test_semicolon_in_text_is_not_separator(read):
    table = read(join_lines(["tags,n", "a;1,5", "b;2,6", "c;3,70", "d;1,8"]))
    assert stack_numbers(table)[:, 0].tolist() == [5, 6, 70, 8]
