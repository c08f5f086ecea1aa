"""Profiles, rules and members against direct computations with pandas."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cumulo import cluster_table
from cumulo.tables.privacy import has_contact_details, is_personal
from cumulo.tables.profiles import description
from cumulo.tables.profiles.rules import find_roundest_number
from tests.profiles import assert_profiles_match


def make_customers(row_count, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "name": [f"Person {index:05}x" for index in range(row_count)],
            "age": rng.normal(30 + 15 * groups, 5).round(1),
            "visits": rng.normal(20 + 9 * (groups == 1), 3).round(2),
            "spend": rng.lognormal(3 + groups, 1.5).round(2),
            "noise": rng.normal(size=row_count).round(3),
            "region": np.where(rng.random(row_count) < 0.3 + 0.3 * groups, "North", "South"),
            "w": rng.integers(0, 4, row_count),
        }
    )
    frame.loc[3::17, "age"] = np.nan
    return frame


def cluster_customers(source, **options):
    return cluster_table(source, columns="age,visits", scale="standard", start_rows=[1, 2, 3], **options)


def get_columns(record, cluster):
    return {column["column"]: column for column in record["cluster_profiles"][cluster]["columns"]}


@settings(max_examples=6)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([60, 20_000]))
def test_profiles_and_rules_match_pandas(seed, is_weighted, max_sample_rows):
    frame = make_customers(400, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(description, "_MAX_SAMPLE_ROWS", max_sample_rows)
        result = cluster_customers(frame, weight="w" if is_weighted else None)
    record, rows = result.as_json(), frame.assign(label=result.labels)
    rows = rows.loc[rows.index.repeat(rows.w)] if is_weighted else rows
    assert result.description.is_sampled == (max_sample_rows == 60)
    for cluster, rule in enumerate(record["decision_rules"]):
        inside, columns = rows[rows.label == cluster], get_columns(record, cluster)
        for name in ("age", "spend"):
            assert columns[name]["mean"] == pytest.approx(inside[name].mean())
            assert columns[name]["overall_mean"] == pytest.approx(rows[name].mean())
        fractions = {entry["value"]: entry["fraction"] for entry in columns["region"]["categories"]}
        assert fractions == pytest.approx(inside.region.value_counts(normalize=True).to_dict())
        matches = rows.query(rule["rule"])
        assert rule["precision"] == pytest.approx((matches.label == cluster).mean())
        assert rule["coverage"] == pytest.approx((matches.label == cluster).sum() / len(inside))
        if not result.description.is_sampled:
            assert columns["spend"]["median"] == pytest.approx(inside.spend.median())
            scores = rows.visits.rank() if "median" in columns["visits"] else rows.visits
            between = scores.groupby(rows.label.to_numpy()).transform("mean").var() / scores.var()
            assert columns["visits"]["separation"] == pytest.approx(between)


def test_columns_are_ranked_by_separation_and_described():
    record = cluster_table(make_customers(600), 3, columns="age,visits").as_json()
    columns = get_columns(record, 0)
    assert set(list(columns)[:2]) == {"age", "visits"}
    assert set(list(columns)[-2:]) == {"noise", "w"}
    assert (columns["age"]["clustered"], columns["spend"]["clustered"]) == (True, False)
    assert record["cluster_profiles"][0]["description"].startswith("low age")


def test_streamed_description_matches_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(description, "_MAX_SAMPLE_ROWS", 900)
    make_customers(8000).to_csv(path := tmp_path / "customers.csv", index=False)
    streamed, loaded = (cluster_customers(path, label_column="name", memory=size) for size in ("1MB", "1GB"))
    assert not streamed.features.table.is_in_memory
    assert streamed.description.is_sampled
    assert_profiles_match(streamed, loaded)
    assert streamed.description.members == loaded.description.members
    assert streamed.description.rules == loaded.description.rules
    map_figure, silhouette_figure = streamed.build_figures()
    assert "sample of" in map_figure.create_figure().axes[0].get_title("left")
    assert "of the 8,000 rows" in silhouette_figure.caption


def test_rules_are_exact_for_separated_boxes():
    corners = np.repeat([[0, 0], [0, 100], [100, 0], [100, 100], [200, 0]], [50, 40, 30, 20, 2], axis=0)
    frame = pl.DataFrame(corners + np.random.default_rng(0).random(corners.shape), ["x", "y"])
    rules = cluster_table(frame, 5, scale="none").as_json()["decision_rules"]
    assert [(rule["precision"], rule["coverage"]) for rule in rules] == [(1, 1)] * 5
    assert [len(rule["conditions"]) for rule in rules] == [2, 2, 3, 2, 1]


def test_rules_use_clustered_categories():
    frame = pl.DataFrame({"plan": ["free", "paid", "team"] * 30, "city": ["Oslo", "Rome", "Rome"] * 30})
    rules = cluster_table(frame, 3).as_json()["decision_rules"]
    assert {"plan = paid", "plan = team"} < {rule["rule"] for rule in rules}


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2, unique=True).map(sorted))
def test_roundest_number_lies_in_interval(bounds):
    assert bounds[0] < find_roundest_number(*bounds) <= bounds[1]


def test_members_are_nearest_complete_and_farthest_rows():
    frame = make_customers(300)
    result = cluster_customers(frame, label_column="name")
    rows = frame.assign(label=result.labels, distance=result.distances).sort_values("distance")
    for cluster, members in enumerate(result.description.members):
        inside = rows[rows.label == cluster]
        assert [member.name for member in members.typical] == inside.dropna().name[:3].tolist()
        assert [member.row - 1 for member in members.unusual] == inside.index[::-1][:3].tolist()


@pytest.mark.parametrize(("row_count", "shows_names"), [(60, True), (61, False)])
def test_personal_data_appears_only_when_small_or_requested(row_count, shows_names):
    frame = make_customers(row_count)
    frame.insert(0, "a", [f"user{index}@example.com" for index in range(row_count)])
    frame["b"] = np.where(frame.visits > 24, "boss@example.com", "other@example.com")
    frame["c"] = np.where(frame.visits > 24, "+1 415 555 0123", "(415) 555-0199")
    frame["phone"] = 4155550000 + np.arange(row_count) * 7
    frame["Sales Rep"] = np.where(frame.visits > 24, "Ann Lee", "Bo Wu")
    result = cluster_customers(frame)
    text = result.report() + json.dumps(result.as_json())
    assert not any(secret in text for secret in ("example.com", "555-01", "555 01", "41555", "4,155"))
    assert ("Ann Lee" in text, "Person 0" in text) == (shows_names, shows_names)
    assert "@example.com" in cluster_customers(frame, label_column="a").report()


PEOPLE = ["Ann Lee", "Bo Wu", "Zoë O'Neil", "Cy van Dam", "Park, Dee", "Eli J. Fox"]


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("Assigned To", ["Ann", "Bo"]),
        ("created_by", ["alee", "bwu", "cfox", "dpark"]),
        ("Kunden", ["Müller", "Maier"]),
        ("x", PEOPLE),
        ("x", [name.upper() for name in PEOPLE]),
        ("x", [f"login{index}q" for index in range(75)]),
        ("x", ["98765 43210", "91234 56789"]),
    ],
)
def test_repeated_personal_data_is_not_profiled(heading, values):
    frame = make_customers(300).assign(**{heading: np.resize(values, 300)})
    assert heading not in get_columns(cluster_customers(frame).as_json(), 0)


def test_personal_columns_are_clustered_and_quoted_only_on_request(tmp_path):
    columns = {
        "plan": ["free", "paid", "team"],
        "city": ["Oslo", "Rome"],
        "x": PEOPLE,
        "y": ["boss@example.com", "other@example.com"],
        "z": ["4155550123", "bo@example.com", "ann@example.com"],
    }
    pl.DataFrame({name: values * (120 // len(values)) for name, values in columns.items()}).write_csv(
        path := tmp_path / "t.csv"
    )
    result = cluster_table(path, 3)
    assert result.choice.left_out == dict.fromkeys("xyz", "personal data")
    text = result.report() + json.dumps(result.as_json())
    assert "mixes 40 numbers" in text
    assert not any(secret in text for secret in ("example.com", "41555", "Ann Lee"))
    assert "Ann Lee" in cluster_table(path, 3, categorical="x").report()


def test_ordinary_categories_are_not_personal():
    assert not has_contact_details(pl.Series(["10000-20000", "2020-2021", "0-17", "A@B", "3.5"]))
    columns = {
        "customer_type": ["New", "Returning"],
        "product name": ["Tea", "Milk"],
        "I trust my manager": ["Strongly Agree", "Agree", "Not sure", "Disagree"],
        "address": ["U", "R"],
        "Student": ["Yes", "No"],
        "contact": ["cellular", "telephone", "unknown"],
        "state": ["New York", "Ohio", "New Mexico", "Utah", "North Dakota", "Texas"],
        "payment": ["Credit Card", "Debit Card", "Gift Card", "Bank Transfer", "Wire Transfer"],
    }
    assert not [name for name, values in columns.items() if is_personal(name, values, 100)]


def test_letter_case_of_categories_does_not_change_findings():
    clean = pd.DataFrame({"plan": ["free", "paid", "team"] * 30, "city": ["Oslo", "Rome", "Rome"] * 30})
    mixed = clean.copy()
    mixed.loc[::7, "plan"] = clean.plan.str.upper()
    expected, actual = (cluster_table(frame, 3).as_json() for frame in (clean, mixed))
    assert actual["decision_rules"] == expected["decision_rules"]
    assert actual["cluster_profiles"] == expected["cluster_profiles"]
