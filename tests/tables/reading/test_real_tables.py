"""Conventions of published tables and surveys: flags, labelled ratings, odd headers and legacy encodings."""

import numpy as np
import pytest

from cumulo.core.errors import InputError
from cumulo.tables.reading.reader import read_table
from cumulo.tables.writing.writer import write_table


@pytest.fixture
def read(tmp_path):
    def read_lines(lines, encoding="utf-8"):
        (tmp_path / "in.csv").write_text(lines.replace(" / ", "\n") + "\n", encoding)
        return read_table(tmp_path / "in.csv")

    return read_lines


def test_eurostat_flags_are_ignored(read):
    table = read("geo,2021,2022 / AA,1.5,1.7 / BB,:,2.1 / CC,8.2 p,8.4 / DD,8.0,8.8 e / EE,: c,9 bep")
    np.testing.assert_array_equal(table.numbers("2021"), [1.5, np.nan, 8.2, 8, np.nan])
    assert table.numbers("2022").tolist() == [1.7, 2.1, 8.4, 8.8, 9]
    assert "flags" in table.notes[-1]


def test_letter_after_number_is_stray_outside_statistical_tables(read):
    with pytest.raises(InputError, match="'30 s' in row 4"):
        read("minutes,y / 1.5,1 / 2,2 / 30 s,4 / 4,1 / 7,2").numbers("minutes")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("+3 great|+1|0|-2|-3 awful", [3, 1, 0, -2, -3]),
        ("+3 great|+1|0|-2|1", [3, 1, 0, -2, 1]),
        ("I love it!+5|-3|+2|I hate it!-5", [5, -3, 2, -5]),
        ("1 = poor|2|3 - fair|4|5 (very good)", [1, 2, 3, 4, 5]),
        ("Never (0)|4|Always (10)|7", [0, 4, 10, 7]),
        ("1 - North|2 - South|3 - East", None),
        ("1|2|5 dozen|4|3", None),
        ("Zone 1|2|3|Zone 4", None),
        ("1st|2|3|4th", None),
    ],
)
def test_labelled_rating_points_are_numbers(read, cells, expected):
    table = read(" / ".join(["a,b", *(f"{cell},{cell}" for cell in cells.split("|"))]))
    if expected is None:
        with pytest.raises(InputError):
            table.numbers("a")
    else:
        assert table.numbers("a").tolist() == expected
        assert table.get_text("a").to_list() == cells.split("|")


@pytest.mark.parametrize(
    ("lines", "names", "output"),
    [
        ("1.5\t2\t3 / 4.5\t\t5\t6 / 7.5\t\t9", ["column_1", "column_2", "column_3"], "4.5\t5\t6\t2"),
        ("20,3,7.5, / item,w1,w2,w3 / A,1,2,3 / B,2,2,4 / C,9,8,9", ["item", "w1", "w2", "w3"], "B,2,2,4,4"),
        ("1,2,3 / a,b,c / 4.5,5,6 / 7,8,1 / 2,2,7", ["a", "b", "c"], "7,8,1,4"),
        ("x,y / 1,1.5,2 / 1,2.5,3 / 2,4.5,1", ["column_1", "x", "y"], "1,2.5,3,3"),
        ("x,y / 1.5,2,ant / 2.5,3,ant / 4.5,1,bee", ["x", "y", "column_3"], "2.5,3,ant,3"),
    ],
)
def test_irregular_layout_is_read(read, tmp_path, lines, names, output):
    table = read(lines)
    assert (table.names, table.n_rows, len(table.notes) > 0) == (names, 3, True)
    write_table(table, [{"row": table.row_numbers}], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[2] == output
    assert read_table(tmp_path / "out.csv").names == [*names, "row"]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1250", "Łódź Gdańsk Kraków"),
        ("cp1250", "Dvořák Šťastný Černý"),
        ("cp1251", "Москва Казань Омск"),
        ("cp932", "東京 大阪 さいたま"),
        ("cp949", "서울 부산 대구"),
        ("gb18030", "北京 上海 广州"),
        ("cp1252", "Peña Muñoz Lee"),
        ("cp1252", "Genève Liège Bern"),
        ("cp1252", "Malmö Umeå Luleå"),
        ("cp1252", "£a £b m²"),
        ("cp1252", "Forlì Cefalù Salò"),
        ("cp1252", "Flow(m³/s) Temp(°C)"),
        ("gb18030", "武汉 西安 昆明 青岛"),
    ],
)
def test_legacy_encoding_is_detected(read, encoding, names):
    table = read(" / ".join(["name,x", *(f"{name},{len(name)}.5" for name in names.split())]), encoding)
    assert table.get_text("name").to_list() == names.split()


@pytest.mark.parametrize(
    ("name", "row_count", "number_count", "first_name"),
    [
        ("bank.arff", 600, 2, "age"),
        ("bank_survey.csv", 2000, 66, "resp_id"),
        ("car_gbk.csv", 31, 4, "地区"),
        ("cc_general.csv", 8950, 17, "customer_id"),
        ("churn.sav", 1500, 3, "IncomingCalls"),
        ("country.csv", 167, 10, "1"),
        ("cust_seg.csv", 850, 10, "column_1"),
        ("ecoli.arff", 336, 7, "mcg"),
        ("eurostat_sdg_01_10.csv", 152, 10, "Time frequency"),
        ("marketing_campaign.csv", 2240, 26, "ID"),
        ("mcdonalds_survey.csv", 1453, 2, "yummy"),
        ("naklady_pl.csv", 12, 11, "column_1"),
        ("rfm_table.csv", 5878, 4, "Customer ID"),
        ("sales_weekly.csv", 811, 52, "Product_Code"),
        ("seeds.txt", 209, 8, "column_1"),
        ("spellman.csv", 4381, 23, "time"),
        ("tpt_indonesia.csv", 242, 4, "id"),
        ("wine.data", 178, 14, "column_1"),
        ("wisconsin.data", 683, 11, "column_1"),
        ("world2023.csv", 193, 29, "Country"),
    ],
)
def test_found_tables_have_only_valid_number_columns(data, name, row_count, number_count, first_name):
    table = read_table(data / "found" / name)
    numbers = [table.numbers(column.name) for column in table.columns if column.type == "number"]
    assert (np.shape(numbers), table.names[0]) == ((number_count, row_count), first_name)
