"""The exported query gives the labels of `predict`. `bash .ci/postgres pytest ...` adds PostgreSQL."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from cumulo import DiscriminantAnalysis, InputError, KMeans, cluster_table, save
from cumulo.cli.main import run
from cumulo.persistence.models import load_table_model
from cumulo.persistence.sql import build_query

TABLE, QUOTED_TABLE = 'new "rows"; --', '"new ""rows""; --"'
SQL_TYPES = {pl.Float64: "DOUBLE PRECISION", pl.Int64: "BIGINT", pl.String: "TEXT", pl.Boolean: "BOOLEAN"}
QUOTED_NAME = "x\"; DROP TABLE t; -- '"
CATEGORIES = np.array(["O'Brien; --", 'a "b"\\', "Été", "50%?"])


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def connection(request):
    if request.param == "sqlite":
        opened = sqlite3.connect(":memory:")
    elif request.param == "duckdb":
        opened = pytest.importorskip("duckdb").connect()
    elif address := os.environ.get("CUMULO_POSTGRES"):
        import psycopg

        opened = psycopg.connect(address)
    else:
        pytest.skip("CUMULO_POSTGRES is not set")
    with closing(opened):
        yield opened


def format_literal(value):
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value)
    return "'" + str(value).replace("'", "''") + "'"


def run_query(connection, query, frame):
    """The labels that the query gives to the frame's rows, whose cells it must return too."""
    frame = frame.with_row_index("row").cast({"row": pl.Int64})
    columns = ", ".join(
        '"{}" {}'.format(name.replace('"', '""'), SQL_TYPES[dtype]) for name, dtype in frame.schema.items()
    )
    connection.execute(f"CREATE TEMPORARY TABLE {QUOTED_TABLE} ({columns})")
    rows = ", ".join(f"({', '.join(map(format_literal, row))})" for row in frame.iter_rows())
    connection.execute(f"INSERT INTO {QUOTED_TABLE} VALUES {rows}")
    result = sorted(connection.execute(query).fetchall())
    stored = connection.execute(f"SELECT * FROM {QUOTED_TABLE} ORDER BY 1").fetchall()
    assert repr([row[:-1] for row in result]) == repr(stored)
    return [row[-1] for row in result]


def assert_query_matches_predict(connection, model, frame):
    expected = [None if label < 0 else label + 1 for label in model.predict(frame).tolist()]
    assert len(set(expected)) > 1
    assert run_query(connection, build_query(model, TABLE), frame) == expected


def make_customers(seed, row_count=150):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            QUOTED_NAME: rng.normal(size=row_count),
            "spend": np.exp(2 * rng.normal(size=row_count)),
            "age": np.append([900, -400, -999], rng.integers(18, 70, row_count - 3)),
            "constant": np.full(row_count, 3.3 + seed),
            "kind": rng.choice(CATEGORIES, row_count),
            "code": rng.choice([11, 12, 31], row_count),
            "member": rng.random(row_count) < 0.4,
            "rating": rng.choice(["Low", "mid", " HIGH "], row_count),
        }
    )
    is_missing = rng.random((frame.width, row_count)) < 0.15
    is_missing[:, :3], is_missing[:, -1] = False, True
    return pl.DataFrame(
        [column.scatter(np.flatnonzero(mask), None) for column, mask in zip(frame, is_missing, strict=True)]
    )


@pytest.fixture(scope="module", params=["auto", "minmax"])
def customer_model(request):
    frame = make_customers(0)
    options = {"categorical": "kind,code,member", "ordinal_levels": "low,mid,high", "missing": "-999"}
    model = cluster_table(frame, 7, columns=f"1:{frame.width}", scale=request.param, **options).model
    assert len(model.scaling.warps) == (2 if request.param == "auto" else 0)
    return model


def test_query_applies_the_preprocessing(connection, customer_model):
    frame = make_customers(1)
    frame[list(range(3, 9)), "kind"] = "unseen"
    frame[list(range(9, 30)), "kind"] = "ÉTÉ"
    frame[list(range(30, 36)), "code"] = 13
    frame[list(range(36, 40)), "spend"] = -5.0
    frame[40, QUOTED_NAME] = float("nan")
    assert_query_matches_predict(connection, customer_model, frame)


def test_categories_match_with_any_whitespace_and_unicode_case(connection):
    levels = ["Straße", "ΟΔΟΣ", "İzmir", "à\xa0la", "voilà"]
    model = cluster_table(pl.DataFrame({"kind": levels * 4}), 5).model
    cells = [*levels, "STRASSE", "οδος", "\tStraße\r\n", "voilà\xa0", "VOILÀ"]
    assert_query_matches_predict(connection, model, pl.DataFrame({"kind": cells}))


def test_numbers_imported_as_text_keep_their_missing_values(connection):
    frame = pl.DataFrame({"x": ["1.5", "", "9.5", "NA", "8", ""], "y": ["1", "8", "9", "9.5", "n/a", ""]})
    assert_query_matches_predict(connection, cluster_table(frame, 2).model, frame)


@pytest.mark.parametrize(
    ("metric", "unit", "width"), [("cosine", 1, 3), ("euclidean", 1e-200, 2), ("euclidean", 1, 120)]
)
def test_query_matches_a_saved_estimator(connection, tmp_path, metric, unit, width):
    values = unit * np.random.default_rng(0).normal(size=(30, width))
    values[0] = 0
    save(KMeans(5, metric=metric, random_state=0).fit(values), tmp_path / "model.json")
    frame = pl.DataFrame(values, schema=[f"column_{number}" for number in range(1, width + 1)])
    assert_query_matches_predict(connection, load_table_model(tmp_path / "model.json"), frame)


@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("method", ["linear", "quadratic"])
def test_export_of_a_discriminant_model_gives_the_group(connection, tmp_path, method):
    rng, groups = np.random.default_rng(0), np.arange(200) % 4
    values = 1e9 + rng.normal(size=(200, 3)) * (1 + groups[:, None]) + groups[:, None]
    frame = pl.DataFrame(values, schema=[QUOTED_NAME, "b", "c"]).with_columns(constant=1.5)
    estimator = DiscriminantAnalysis(method, priors=[0.1, 0.4, 0.2, 0.3]).fit(frame, CATEGORIES[groups])
    expected = estimator.predict(frame).tolist()
    frame[0, "b"], frame[1, "constant"], expected[0] = None, None, None
    save(estimator, tmp_path / "model.json")
    with pytest.raises(SystemExit, match="0"):
        run(["export", str(tmp_path / "model.json"), "-o", str(tmp_path / "query.sql"), "--table", TABLE])
    assert run_query(connection, (tmp_path / "query.sql").read_text("utf-8"), frame) == expected


def test_vector_model_is_rejected():
    frame = pl.DataFrame({"embedding": np.random.default_rng(0).random((9, 16))})
    with pytest.raises(InputError, match="holds vectors"):
        build_query(cluster_table(frame, 2).model, "t")
