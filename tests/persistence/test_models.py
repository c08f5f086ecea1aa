import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.pipeline import make_pipeline

from cumulo import DiscriminantAnalysis, FuzzyKMeans, InputError, KMeans, cluster_table, load, save
from cumulo.persistence import model_file
from cumulo.persistence.models import load_table_model
from cumulo.tables.reading.reader import read_table

MODEL_DIRECTORY = Path(__file__).with_name("models")
SALMON = pl.read_csv(Path(__file__).parents[2] / "examples" / "data" / "salmon.csv")
X, Y = SALMON.drop("Origin"), SALMON["Origin"].to_numpy()
TABLE = read_table(X.head(5))
FILES = sorted(MODEL_DIRECTORY.glob("*.json"))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.json"


@pytest.mark.parametrize("data", [X, X.to_numpy()], ids=["named", "unnamed"])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (KMeans(3, random_state=1, tol=0), None),
        (KMeans(2, init="random", metric="cosine"), None),
        (FuzzyKMeans(2, m=1.7, random_state=0), None),
        (FuzzyKMeans(2, membership="exponential", random_state=0), None),
        (DiscriminantAnalysis(priors=[0.3, 0.7]), Y),
        (DiscriminantAnalysis("quadratic"), np.where(Y == "Alaska", 10, 2)),
        (DiscriminantAnalysis(), Y == "Alaska"),
    ],
)
def test_estimator_round_trip(path, estimator, y, data):
    save(estimator.fit(data, y), path)
    loaded = load(path)
    assert type(loaded) is type(estimator)
    np.testing.assert_equal(loaded.get_params(), estimator.get_params())
    for method in ("predict", "transform", "predict_proba"):
        if hasattr(estimator, method):
            ours, theirs = (getattr(model, method)(data).tolist() for model in (loaded, estimator))
            assert repr(ours) == repr(theirs)
    assert {name for name in vars(estimator) if name.endswith("_")} - set(vars(loaded)) <= {"labels_"}
    first = path.read_bytes()
    save(loaded, path)
    assert path.read_bytes() == first


def test_a_table_model_takes_original_units(path):
    result = cluster_table(SALMON, 3, fuzzy=True)
    save(result, path)
    labelling = load(path).label(SALMON.select("Marine", "Freshwater"))
    assert (labelling.labels == result.labels).all()
    assert (labelling.memberships == result.memberships).all()
    assert (load(path).cluster_centers_ == result.centers).all()


def test_a_model_of_an_array_takes_a_tables_number_columns_in_order():
    result = cluster_table(X.to_numpy(), 2)
    assert (result.model.predict(SALMON) == result.labels).all()


def test_what_json_cannot_hold_is_left_at_its_default(path):
    estimator = KMeans(2, init=lambda X, k, random_state: X[:k], random_state=np.random.RandomState(0)).fit(X)
    save(estimator, path)
    assert load(path).get_params() == KMeans(2).get_params()
    assert (load(path).predict(X) == estimator.labels_).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KMeans(), "isn't fitted"),
        (make_pipeline(KMeans()), "only Cumulo's own"),
        ("name", "Can't save a str"),
    ],
)
def test_unsupported_objects_are_rejected(path, model, message):
    with pytest.raises(InputError, match=message):
        save(model, path)


def test_a_file_of_each_version_is_kept_and_still_predicts():
    assert {json.loads(file.read_text())["version"] for file in FILES} == set(
        range(1, model_file.VERSION + 1)
    )
    fish = pl.DataFrame({"Freshwater": [90, 150], "Marine": [450, 350]})
    assert {file.stem: load(file).predict(fish).tolist() for file in FILES} == {
        "v1-table": [1, 0],
        "v2-table": [1, 0],
        "v1-kmeans": [1, 0],
        "v1-fuzzy": [1, 0],
        "v1-discriminant": ["Alaska", "Canada"],
        "v2-discriminant": ["Alaska", "Canada"],
    }


def test_initial_centers_are_not_saved(path):
    save(KMeans(2, init=np.array([[100.125, 400], [140, 350]])).fit(X), path)
    assert "100.125" not in path.read_text()
    assert load(path).init == "k-means++"


@pytest.mark.parametrize("file", sorted(MODEL_DIRECTORY.glob("v1-*.json")), ids=lambda file: file.stem)
def test_migration_keeps_every_format_1_field(path, file):
    def flatten(value, prefix=()):
        if not isinstance(value, dict):
            return {prefix: value}
        return {key: leaf for name in value for key, leaf in flatten(value[name], (*prefix, name)).items()}

    save(load_table_model(file), path)
    saved = json.loads(path.read_text())
    assert saved["version"] == 2
    assert flatten(json.loads(file.read_text())["model"]).items() <= flatten(saved["model"]).items()


def test_newer_format_is_rejected(path):
    path.write_text(FILES[0].read_text().replace('"version": 1', '"version": 99'))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        load(path)


def test_a_file_saved_again_on_windows_loads(path):
    text = json.dumps(json.loads((MODEL_DIRECTORY / "v1-table.json").read_text()), indent=8)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load(path).k == 2


@settings(max_examples=400)
@given(st.sampled_from(FILES), st.floats(0, 1), st.sampled_from([0, 1, 1, 7, 10**6]), st.data())
def test_a_damaged_file_gives_a_clear_error_or_the_same_model(path, file, fraction, deleted_count, data):
    original = file.read_bytes()
    start = int(fraction * len(original))
    inserted = data.draw(st.binary(max_size=3) | st.text('0123456789.-e,"[]{} ', max_size=2).map(str.encode))
    path.write_bytes(original[:start] + inserted + original[start + deleted_count :])
    message = None
    try:
        load(path)
    except InputError as error:
        message = str(error)
    if message is None:
        assert model_file.read_model_file(path) == model_file.read_model_file(file)
    else:
        assert path.name in message
        assert "damaged" in message or "Upgrade" in message


def test_a_number_too_large_for_a_float_is_refused(path):
    content = model_file.read_model_file(MODEL_DIRECTORY / "v1-fuzzy.json")
    content["model"]["fuzzy"]["temperature"] = 10**400
    model_file.write_model_file(content, path)
    with pytest.raises(InputError, match="temperature"):
        load_table_model(path)


def iterate_key_paths(value, prefix=()):
    yield prefix
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from iterate_key_paths(value[key], (*prefix, key))


@settings(max_examples=400)
@given(
    st.sampled_from(FILES),
    st.sampled_from([None, True, -1, 10**400, "x", [], {}, [1], [[]], "drop"]),
    st.data(),
)
def test_a_wrong_field_under_a_right_checksum_is_refused_or_usable(path, file, value, data):
    content = model_file.read_model_file(file)
    *prefix, last = data.draw(st.sampled_from(list(iterate_key_paths(content))[1:]))
    parent = content
    for key in prefix:
        parent = parent[key]
    if value == "drop":
        del parent[last]
    else:
        parent[last] = value
    model_file.write_model_file(content, path)
    try:
        load(path)
        labels = load_table_model(path).label(TABLE).labels
    except InputError:
        return
    assert set(labels) <= {0, 1}


def test_exponential_memberships_survive_saving_and_refitting(path):
    result = cluster_table(SALMON, 2, membership="exponential")
    save(result, path)
    function = load(path).rule
    squared_distances = (
        (result.model.scaling.transform(X.to_numpy())[:, None] - result.model.centers) ** 2
    ).sum(2)
    expected = softmax(-squared_distances / function.temperature, axis=1)
    np.testing.assert_allclose(load(path).label(SALMON).memberships, expected, atol=1e-12)
    assert "exponential memberships" in result.report()
    assert cluster_table(SALMON, start_model=path).model.rule == function
    assert cluster_table(SALMON, start_model=path, m=2).model.rule.membership == "bezdek"
