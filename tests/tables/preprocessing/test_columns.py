import numpy as np
import polars as pl
import pytest

from cumulo import InputError
from cumulo.tables.preprocessing.column_names import find_columns
from cumulo.tables.preprocessing.columns import choose_columns
from cumulo.tables.reading.reader import read_table

ROW_COUNT = 200
RNG = np.random.default_rng(0)
AMOUNTS = RNG.integers(0, 500, ROW_COUNT)


def choose_from_columns(**columns):
    return choose_columns(read_table(pl.DataFrame({"measured": RNG.normal(size=ROW_COUNT), **columns})))


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        *[
            (name, AMOUNTS, "identifier")
            for name in (
                "ID",
                "ID#",
                "CustomerID",
                "customerid",
                "store_id",
                "id_client",
                "Zip Code",
                "Unnamed: 0",
            )
        ],
        ("Sample Number", AMOUNTS, "identifier"),
        ("InvoiceNo", 536_365 + AMOUNTS % 9, "identifier"),
        ("No.", RNG.permutation(100 * ROW_COUNT)[:ROW_COUNT], "identifier"),
        ("phone", 5550100000 + AMOUNTS, "identifier"),
        ("entry", np.arange(ROW_COUNT) + 1001, "identifier"),
        ("entry", RNG.permutation(3 * ROW_COUNT)[:ROW_COUNT], "identifier"),
        ("account", [f"{number:07d}" for number in AMOUNTS], "identifier"),
        ("year", 2000 + AMOUNTS % 20, "dates"),
        ("opened", 20240101 + AMOUNTS % 28, "dates"),
        ("timestamp", 1_700_000_000 + AMOUNTS, "dates"),
        ("created_at", 1.7e12 + AMOUNTS / 8, "dates"),
        ("order date", 45_321.5 + AMOUNTS, "dates"),
        ("joined", 44_927 + AMOUNTS, "dates"),
        ("period", 202301 + AMOUNTS % 12, "dates"),
        ("Monat", 1.2024 + AMOUNTS % 12, "dates"),
        ("PLZ", 10115 + AMOUNTS, "identifier"),
        ("Invoice", 536_365 + AMOUNTS // 3, "identifier"),
        *[
            (name, RNG.choice([11, 12, 13, 31, 32, 33, 51, 52, 71, 91], ROW_COUNT), "codes for categories")
            for name in (
                "cod_region",
                "kode_provinsi",
                "codigo",
                "Kennziffer",
                "地区代码",
                "province_code",
                "ZipCode",
            )
        ],
        ("region", 1 + AMOUNTS % 4, "codes for categories"),
        ("code_commune", 1000 + AMOUNTS, "identifier"),
        *[(name, 2000 + AMOUNTS % 20, "dates") for name in ("tahun", "rok", "年份")],
        ("line", np.append([1, 2, 3, 3, 3], np.arange(4, ROW_COUNT - 1)), "identifier"),
        ("rate", np.full(ROW_COUNT, 3.3), "constant"),
        ("total", np.where(AMOUNTS % 2, 0.1 + 0.2, 0.3), "constant"),
        ("cluster", 1 + AMOUNTS % 3, "earlier output of Cumulo"),
        ("active", AMOUNTS > 100, "true or false"),
    ],
)
def test_non_measurements_are_left_out(name, values, reason):
    assert choose_from_columns(**{name: values}).left_out == {name: reason}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[
            (name, AMOUNTS)
            for name in (
                "paid",
                "NO",
                "NO2",
                "index",
                "account",
                "Humid",
                "distance",
                "number of orders",
                "num_orders",
                "air quality index",
            )
        ],
        ("ID", AMOUNTS / 8),
        ("population", np.sort(RNG.integers(1000, 10**7, ROW_COUNT))),
        ("year", AMOUNTS),
        ("year built", 1900 + AMOUNTS % 100),
        ("seconds", 1.7e9 + AMOUNTS / 100),
        ("count", 10**15 + AMOUNTS),
        ("time", AMOUNTS / 8),
        ("period", 1 + AMOUNTS / 64),
        ("invoice", 10_000 + 70 * AMOUNTS),
        ("balance", np.append(-999, 9 * AMOUNTS[1:] - 900)),
        ("sales to date", 45_321 + AMOUNTS),
        ("ease_of_trade", 1 + RNG.permutation(ROW_COUNT)),
        ("beds", 1 + AMOUNTS % 5),
        ("q7", 1 + AMOUNTS % 7),
        ("lines of code", AMOUNTS),
        ("code_smells", AMOUNTS % 9),
        ("COD", AMOUNTS),
        ("age", np.append(99, 18 + AMOUNTS[1:] % 50)),
        ("price", np.append(999, 9 + 10 * (AMOUNTS[1:] % 30))),
        ("plan", np.append(999.99, 4.99 + AMOUNTS[1:] % 30)),
        ("MonthlyFee", np.append(99, 10 + AMOUNTS[1:] % 25)),
        ("discount %", np.append(99, AMOUNTS[1:] % 30)),
        ("visits", np.append(99, np.geomspace(35, 1, ROW_COUNT - 1).round())),
        ("tiny", AMOUNTS * 1e-120),
        ("membership_1", AMOUNTS),
    ],
)
def test_measurements_that_resemble_them_are_used(name, values):
    choice = choose_from_columns(**{name: values})
    assert choice.used == ("measured", name)
    assert choice.likely_codes == choice.likely_identifiers == ()


def test_missing_value_code_is_rejected_unless_column_is_requested():
    frame = pl.DataFrame({"rain": np.where(np.arange(ROW_COUNT) == 6, -999, AMOUNTS)})
    with pytest.raises(InputError, match=r"-999 in row 7.*--missing -999"):
        choose_columns(read_table(frame))
    assert choose_columns(read_table(frame), "rain").used == ("rain",)


@pytest.mark.parametrize("codes", [[99], [-99], [999], [9999], [98, 99], [-9, -9]])
def test_no_answer_code_among_ratings_is_rejected(codes):
    frame = pl.DataFrame({"q1": [1, 2, 1, 2, 5, 4, 5, 4, *codes]})
    with pytest.raises(InputError, match=f"--missing {codes[-1]}") as error:
        choose_columns(read_table(frame))
    assert all(f"--missing {code}" in str(error.value) for code in codes)


@pytest.mark.parametrize(
    ("name", "codes"), [("visits", [99, 99]), ("visits", [999]), ("discount %", [999]), ("price", [99999])]
)
def test_no_answer_code_beyond_a_long_tail_is_rejected(name, codes):
    frame = pl.DataFrame({name: np.append(codes, np.geomspace(35, 1, ROW_COUNT).round())})
    with pytest.raises(InputError, match=f"--missing {codes[0]}"):
        choose_columns(read_table(frame))


def test_unnamed_long_number_with_few_repeats_is_left_out(tmp_path):
    numbers = RNG.integers(10**6, 10**7, ROW_COUNT)
    numbers[:9] = numbers[9:18]
    np.savetxt(tmp_path / "in.txt", np.c_[numbers, AMOUNTS % 10, AMOUNTS], "%d")
    assert choose_columns(read_table(tmp_path / "in.txt")).left_out == {"column_1": "identifier"}
    np.savetxt(tmp_path / "in.txt", np.c_[numbers, numbers[::-1]], "%d")
    assert choose_columns(read_table(tmp_path / "in.txt")).left_out == {}


def test_unnamed_class_column_is_left_out_unless_the_others_are_similar(tmp_path):
    np.savetxt(tmp_path / "in.txt", np.c_[RNG.normal(size=(ROW_COUNT, 3)), 1 + AMOUNTS % 3], "%g")
    assert choose_columns(read_table(tmp_path / "in.txt")).left_out == {"column_4": "codes for categories"}
    np.savetxt(tmp_path / "in.txt", RNG.integers(1, 6, (ROW_COUNT, 4)), "%d")
    assert choose_columns(read_table(tmp_path / "in.txt")).left_out == {}


def test_duplicates_outside_the_sample_are_found():
    values = np.random.default_rng(0).choice(10**9, 400_000, replace=False)
    repeated = np.append(values[:-100], values[:100])
    choice = choose_columns(read_table(pl.DataFrame({"entry": values, "amount": repeated})))
    assert (choice.used, choice.left_out) == (("amount",), {"entry": "identifier"})


def test_a_shorter_table_at_the_side_is_left_out(tmp_path):
    rows = (f"{row}.5,,{row * row + 0.5},,{'' if row > 2 else row + 0.25}\n" for row in range(10))
    (tmp_path / "in.csv").write_text("x,,y,,target\n" + "".join(rows))
    choice = choose_columns(read_table(tmp_path / "in.csv"))
    assert choice.used == ("x", "y")
    assert "shorter table" in choice.left_out["target"]


def test_tables_of_other_rows_side_by_side_are_refused(tmp_path):
    (tmp_path / "in.csv").write_text("shop,x,,shop,x\na,1.5,,c,2\nb,4,,d,7.5\n")
    with pytest.raises(InputError, match="side by side"):
        choose_columns(read_table(tmp_path / "in.csv"))
    (tmp_path / "in.csv").write_text("shop,x,,shop,x\na,1.5,,a,2\nb,4,,b,7.5\n")
    assert choose_columns(read_table(tmp_path / "in.csv")).used == ("x", "x_2")


def test_ambiguous_columns_are_used_and_flagged():
    choice = choose_from_columns(
        area=RNG.choice([11, 12, 31, 52, 91], ROW_COUNT), holder=RNG.integers(10**7, 10**8, ROW_COUNT)
    )
    assert choice.used == ("measured", "area", "holder")
    assert (choice.likely_codes, choice.likely_identifiers) == (("area",), ("holder",))


def test_only_the_distance_that_follows_a_cluster_is_earlier_output():
    choice = choose_from_columns(distance=AMOUNTS, cluster_2=1 + AMOUNTS % 3, distance_2=AMOUNTS / 7)
    assert choice.used == ("measured", "distance")


def test_names_positions_and_ranges_are_resolved():
    table = read_table(pl.DataFrame({name: [1.5, 2.5] for name in ("a", "b, c", "1", "x:y", "e")}))
    assert find_columns(table, "b, c") == ["b, c"]
    assert find_columns(table, 'e, "b, c",e') == ["e", "b, c"]
    assert find_columns(table, "1,2,x:y") == ["1", "b, c", "x:y"]
    assert find_columns(table, "2:e") == ["b, c", "1", "x:y", "e"]
    with pytest.raises(InputError, match="no column 'f'"):
        find_columns(table, ["a:f"])


def test_columns_overrides_the_rules_and_exclude_overrides_columns():
    table = read_table(pl.DataFrame({"id": [1, 2, 3], "x": [1.5, 2.5, 4], "y": [1.5, 0.5, 3]}))
    choice = choose_columns(table, "y,id,x", "x")
    assert (choice.used, choice.left_out) == (("y", "id"), {"x": "excluded"})


@pytest.mark.parametrize(
    ("name", "count", "left_out"),
    [
        ("Mall_Customers.csv", 3, {"customer_id": "identifier", "gender": "text"}),
        ("Wholesale customers data.csv", 6, dict.fromkeys(["Channel", "Region"], "codes for categories")),
        ("EastWestAirlines.xlsx", 11, {"ID#": "identifier"}),
        ("crime_data.csv", 4, {}),
        ("Temp_Tunisie.csv", 14, {"Region": "text"}),
        ("TemperatFrance.csv", 16, {"Région": "text"}),
        ("penguins-raw.csv", 6, {"Sample Number": "identifier", "Date Egg": "dates"}),
    ],
)
def test_column_choice_on_public_tables(data, name, count, left_out):
    choice = choose_columns(read_table(data / "tables" / name))
    assert len(choice.used) == count
    assert left_out.items() <= choice.left_out.items()


def test_column_choice_is_the_same_in_every_dialect(data):
    for path in sorted((data / "awkward").iterdir()):
        if path.name != "cp1256.csv":
            expected = {"one-column": 1, "zero-padded": 2}.get(path.stem, 3)
            assert len(choose_columns(read_table(path)).used) == expected, path.name
