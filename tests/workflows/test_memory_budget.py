"""With and without a 1 MB memory budget, the same table and start give the same result."""

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from cumulo import cluster_table
from tests.profiles import assert_profiles_match

ROW_COUNT = 6000
# Each builds a column from (rng, the true groups, the index of one exceptional row).
COLUMN_BUILDERS = {
    "counter": lambda rng, groups, row: np.arange(len(groups)) + 1,
    "shuffled": lambda rng, groups, row: rng.permutation(3 * len(groups))[: len(groups)],
    "zip": lambda rng, groups, row: replace_cell(10_000 + groups, row, "02134"),
    "invoice": lambda rng, groups, row: replace_cell(
        500_000 + rng.integers(999, size=len(groups)), row, "C5"
    ),
    "late_fraction": lambda rng, groups, row: replace_cell(
        20 * groups + rng.integers(9, size=len(groups)), row, "2.5"
    ),
    "nearly_constant": lambda rng, groups, row: replace_cell(np.zeros(len(groups), int), row, "1"),
    "constant": lambda rng, groups, row: np.full(len(groups), 3.3),
    "late_start": lambda rng, groups, row: np.where(np.arange(len(groups)) < row, np.nan, groups + 0.5),
    "skewed": lambda rng, groups, row: np.exp(rng.normal(groups, 0.7)).round(3),
    "region": lambda rng, groups, row: np.array(["NA", "EU", "a, b"])[
        (groups + (rng.random(len(groups)) < 0.2)) % 3
    ],
    "phone": lambda rng, groups, row: np.char.add(
        "+1415555", rng.integers(1000, 9999, len(groups)).astype(str)
    ),
    "year": lambda rng, groups, row: 2000 + rng.integers(20, size=len(groups)),
}


def replace_cell(values, row, text):
    return pl.Series(values).cast(pl.String).scatter(row, text)


@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    names=st.lists(st.sampled_from(sorted(COLUMN_BUILDERS)), min_size=3, unique=True),
    exceptional_row=st.integers(3, ROW_COUNT - 2),
    missing_fraction=st.sampled_from([0, 0.1]),
    suffixes=st.tuples(*[st.sampled_from([".csv", ".parquet"])] * 2),
    options=st.fixed_dictionaries(
        {}, optional={"weight": st.just("w"), "scale": st.just("minmax"), "categorical": st.just("answer")}
    ),
    start=st.sampled_from([{"start_rows": [1, 2, 3]}, {"start_partition": "initial", "k": 3}]),
)
def test_result_does_not_depend_on_memory_budget(
    tmp_path_factory, seed, names, exceptional_row, missing_fraction, suffixes, options, start
):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("budget")
    groups = np.append([0, 1, 2], rng.choice(3, ROW_COUNT - 3, p=[0.5, 0.3, 0.2]))
    measurements = (rng.normal(size=(2, ROW_COUNT)) + 9 * groups).round(4)
    measurements[:, 3:][rng.random((2, ROW_COUNT - 3)) < missing_fraction] = np.nan
    columns = {"x": measurements[0], "y": measurements[1], "w": rng.integers(4, size=ROW_COUNT)}
    columns["answer"] = replace_cell(np.where(groups == 1, "Yes", "no"), exceptional_row, "Maybe")
    columns |= {name: COLUMN_BUILDERS[name](rng, groups, exceptional_row) for name in names}
    frame = pl.DataFrame(columns | {"initial": np.array(["a", "b", "c"])[groups]}).fill_nan(None)
    path = directory / f"input{suffixes[0]}"
    (frame.write_csv if suffixes[0] == ".csv" else frame.write_parquet)(path)

    streamed, loaded = (cluster_table(path, memory=memory, **options, **start) for memory in ("1MB", None))
    assert loaded.features.table.is_in_memory
    assert not streamed.features.table.is_in_memory
    assert len(streamed.features.table.chunk_lengths) > 1
    assert (streamed.choice, streamed.notes, streamed.gaps) == (loaded.choice, loaded.notes, loaded.gaps)
    np.testing.assert_array_equal(streamed.labels, loaded.labels)
    np.testing.assert_allclose(streamed.profiles, loaded.profiles, atol=1e-9)
    assert_profiles_match(streamed, loaded)
    assert streamed.structure.structure_type == loaded.structure.structure_type
    np.testing.assert_allclose(streamed.structure.stability, loaded.structure.stability)
    np.testing.assert_allclose(streamed.structure.silhouette, loaded.structure.silhouette)

    outputs = []
    for result in (streamed, loaded):
        result.write(output := directory / f"output{suffixes[1]}")
        is_text = suffixes[1] == ".csv"
        outputs.append(pl.read_csv(output, infer_schema=False) if is_text else pl.read_parquet(output))
    assert_frame_equal(*(output.drop("distance") for output in outputs), check_exact=True)
    np.testing.assert_allclose(*(output["distance"].cast(float) for output in outputs), atol=1e-9)
