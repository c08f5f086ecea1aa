"""A table that is streamed gives what the same table gives in memory."""

import json
import os
import signal
import socket

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cumulo import InputError, KMeans, cluster_table
from cumulo.cli.main import run
from cumulo.storage import scheduler
from cumulo.storage.memory_budget import memory_budget
from cumulo.tables.reading.reader import open_table

ROW_COUNT = 12_000
STREAMED = ("--memory", "1MB")


@pytest.fixture(scope="module")
def frame():
    """Three groups, and columns whose type shows only late or only over the whole file."""
    rng = np.random.default_rng(0)
    group = rng.choice(3, ROW_COUNT, p=[0.5, 0.3, 0.2])
    return pl.DataFrame(
        {
            "n": np.arange(1, ROW_COUNT + 1),
            "account": [f"{number:07}" for number in rng.permutation(ROW_COUNT)],
            "kind": np.array(["ant", "bee", "cat, wild"])[group],
            "x": (rng.normal(size=ROW_COUNT) + 30 * group).round(4),
            "y": (1e9 + rng.normal(size=ROW_COUNT) + 30 * (group == 1)).round(4),
            "z": rng.integers(5, size=ROW_COUNT) + 60 * group,
            "same": np.full(ROW_COUNT, 3.3),
            "w": rng.integers(4, size=ROW_COUNT),
        }
    )


def save_table(frame, path):
    if path.suffix == ".csv":
        frame.write_csv(path)
    elif path.suffix == ".parquet":
        frame.write_parquet(path, row_group_size=5000)
    elif path.suffix == ".npy":
        np.save(path, frame.select("x", "z").to_numpy().astype(np.float32))
    else:
        path.mkdir()
        (path / "_SUCCESS").touch()
        for number, part in zip((2, 10, 11), (frame[:7000], frame[:0], frame[7000:]), strict=True):
            part.write_parquet(path / f"part.{number}.parquet")
    return path


def add_missing_values(frame):
    late = pl.col("n") > 11_000
    empty = pl.col("n") % 1500 == 0
    return frame.with_columns(
        pl.when(~(late & (pl.col("n") % 7 == 0)) & ~empty).then("x"),
        pl.when(~empty).then(pl.col("y", "z")),
    )


def run_command(capsys, *arguments):
    """The JSON that a command prints, or its error message."""
    with pytest.raises(SystemExit) as exit_info:
        run([*map(str, arguments), "--json"])
    printed = capsys.readouterr()
    assert exit_info.value.code in (0, 2)
    return printed.err if exit_info.value.code else json.loads(printed.out)


def assert_close(streamed, loaded):
    if isinstance(loaded, dict):
        assert streamed.keys() == loaded.keys()
        for key in loaded.keys() - {"iterations"}:
            assert_close(streamed[key], loaded[key])
    elif isinstance(loaded, list):
        for pair in zip(streamed, loaded, strict=True):
            assert_close(*pair)
    else:
        assert streamed == (
            pytest.approx(loaded, rel=1e-5, abs=1e-6) if isinstance(loaded, float) else loaded
        )


def assert_same_run(capsys, tmp_path, arguments, extra=STREAMED, suffix=".csv"):
    outputs = [tmp_path / f"{name}{suffix}" for name in ("streamed", "loaded")]
    streamed, loaded = (
        run_command(capsys, *arguments, "-o", outputs[0], *extra),
        run_command(capsys, *arguments, "-o", outputs[1]),
    )
    assert isinstance(loaded, dict), loaded
    assert isinstance(streamed, dict), streamed
    assert_close(streamed, loaded)
    read = (
        pl.read_parquet if suffix == ".parquet" else lambda path: pl.read_csv(path, infer_schema_length=None)
    )
    assert_frame_equal(*map(read, outputs), rel_tol=1e-4, abs_tol=1e-5)
    return streamed


@pytest.mark.parametrize(
    ("name", "suffix"), [("t.csv", ".csv"), ("t.csv", ".parquet"), ("t.parquet", ".parquet"), ("t", ".csv")]
)
def test_cluster_gives_the_same_report_and_output(capsys, tmp_path, frame, name, suffix):
    path = save_table(add_missing_values(frame), tmp_path / name)
    with open_table(path, memory="1MB") as table:
        assert not table.is_in_memory
        assert len(table.chunk_lengths) > 2
    result = assert_same_run(capsys, tmp_path, ["cluster", path, "-k", 3, "--weight", "w"], suffix=suffix)
    assert result["columns"] == ["x", "y", "z"]
    assert result["gaps"]["empty_rows"] == 8


@pytest.mark.parametrize(
    "options", [("-k", 3), ("-k", 3, "--fuzzy", "--scale", "minmax"), ("--start-rows", "1,11999,5")], ids=str
)
def test_cluster_takes_an_array(capsys, tmp_path, frame, options):
    assert_same_run(capsys, tmp_path, ["cluster", save_table(frame, tmp_path / "t.npy"), *options])


def test_predict_gives_the_same_report_and_output(capsys, tmp_path, frame):
    model = tmp_path / "model.json"
    run_command(
        capsys,
        "cluster",
        save_table(frame[:2000], tmp_path / "old.csv"),
        "-k",
        3,
        "--exclude",
        "w",
        "--model",
        model,
    )
    far = pl.when(pl.col("n") % 5000 == 0).then(1e6).otherwise("x").alias("x")
    path = save_table(add_missing_values(frame).with_columns(far), tmp_path / "new.csv")
    result = assert_same_run(capsys, tmp_path, ["predict", model, path])
    assert {5000, 10_000} <= set(result["first_far_rows"])
    assert [shift["column"] for shift in result["shifted"]] == ["x"]


def test_discriminate_gives_the_same_report_and_output(capsys, tmp_path, frame):
    kind = (
        pl.when(pl.col("n") == 9999)
        .then(pl.lit("ant"))
        .when(pl.col("n") % 900 > 0)
        .then("kind")
        .alias("kind")
    )
    path = save_table(add_missing_values(frame).with_columns(kind), tmp_path / "t.csv")
    assert_same_run(
        capsys, tmp_path, ["discriminate", path, "--group", "kind", "--weight", "w", "--cross-validate"]
    )


def test_choose_k_streams(capsys, tmp_path, frame):
    path = save_table(add_missing_values(frame), tmp_path / "t.parquet")
    assert run_command(capsys, "choose-k", path, "--max-k", 5, "--columns", "x,y,z", *STREAMED)["k"] == 3


@pytest.mark.parametrize("name", ["t.csv", "t", "t.npy"])
def test_dask_result_matches_local(capsys, tmp_path, frame, local_cluster, name):
    path = save_table(frame if name == "t.npy" else add_missing_values(frame), tmp_path / name)
    on_cluster = ["--scheduler", local_cluster.scheduler_address, "--memory", "6MB"]
    assert_same_run(
        capsys, tmp_path, ["cluster", path, "-k", 3, *["--weight", "w"] * (name == "t")], on_cluster
    )


def test_unresponsive_scheduler_times_out(capsys, tmp_path, frame, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(scheduler, "TIMEOUT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        message = run_command(
            capsys, "cluster", save_table(frame, tmp_path / "t.npy"), "--scheduler", address
        )
        missing = run_command(capsys, "cluster", tmp_path / "missing.npy", "--scheduler", address)
    assert "Can't reach a Dask scheduler" in message
    assert "No such file" in missing


def format_lines(frame, **style):
    return frame.select("kind", "x", "z").write_csv(**style).splitlines()


def test_non_data_rows_keep_their_position(tmp_path, frame):
    lines = format_lines(pl.concat([frame] * 4), separator=";", decimal_comma=True)
    lines[30_000:30_000] = [";;", lines[0]]
    path = tmp_path / "t.csv"
    path.write_text("\r\n".join(["Survey of 2024", "", *lines, "Total;1;2", "", "Source: us;;"]), "cp1252")
    for memory in ("1MB", "1GB"):
        cluster_table(path, 3, memory=memory).write(tmp_path / f"{memory}.csv")
    streamed, loaded = (
        [line.rpartition(";")[0] for line in (tmp_path / name).read_text().splitlines()]
        for name in ("1MB.csv", "1GB.csv")
    )
    assert streamed == loaded
    assert streamed[30_000] == ";;;"


def test_cell_in_late_chunk_affects_column_choice(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("rare,late,whole\n" + "0,,1\n0,,2\n" * 40_000 + "1,7,2.5\n0,8,1\n" + "0,,1\n" * 40_000)
    result = cluster_table(path, 2, memory="1MB", scale="none")
    assert result.columns == ["rare", "late", "whole"]
    assert result.statistics.highs.tolist() == [1, 8, 2.5]
    assert len(result.labels) == 120_002


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        (30_000, "ant,oops,1", "'oops' in row 30001"),
        (30_000, 'ant,"1,5",1', "row 30001"),
    ],
)
def test_parse_error_in_late_chunk_names_its_row(tmp_path, frame, line, text, message):
    lines = format_lines(pl.concat([frame] * 4))
    lines[line] = text
    (tmp_path / "t.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        cluster_table(tmp_path / "t.csv", 3, memory="1MB")


def test_subtotals_are_never_clustered(tmp_path):
    (tmp_path / "t.csv").write_text("shop,a,b\n" + "p,1,5\nq,2,7\nr,4,1\nSubtotal,7,13\n" * 20_000)
    assert cluster_table(tmp_path / "t.csv", 3, memory="1MB").sizes.tolist() == [20_000] * 3


def test_unlabelled_total_is_never_clustered(tmp_path, frame):
    totals = "ant,{x},{z}".format(**frame.select("x", "z").sum().row(0, named=True))
    (tmp_path / "t.csv").write_text("\n".join([*format_lines(frame), totals]))
    assert cluster_table(tmp_path / "t.csv", 3, memory="1MB").n_rows == ROW_COUNT


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.npy"])
def test_a_file_that_changes_leaves_no_output(tmp_path, frame, name):
    path = save_table(pl.concat([frame] * 2), tmp_path / name)
    result = cluster_table(path, 3, memory="1MB")
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match=r"truncated while|changed while"):
        result.write(tmp_path / "out.csv")
    assert os.listdir(tmp_path) == [name]


def test_directory_keeps_partition_columns_and_is_never_overwritten(tmp_path, frame):
    frame.select("x", "z", "kind").write_parquet(tmp_path / "t", partition_by="kind")
    for file in (tmp_path / "t").rglob("*.parquet"):
        pl.read_parquet(file, columns=["x", "z"]).write_parquet(file)
    result = cluster_table(tmp_path / "t", 3, memory="1MB")
    result.write(tmp_path / "out.parquet")
    pairs = pl.read_parquet(tmp_path / "out.parquet").select("kind", "cluster").unique().sort("cluster")
    assert pairs.rows() == [("ant", 1), ("bee", 2), ("cat, wild", 3)]
    for memory in ("1MB", "1GB"):
        with pytest.raises(InputError, match="input"):
            cluster_table(tmp_path / "t", 3, memory=memory).write(file)

    frame.select("x").write_parquet(file)
    with pytest.raises(InputError, match="has a column 'z'"):
        cluster_table(tmp_path / "t", 3)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t"])
def test_estimators_take_a_path(tmp_path, frame, name):
    numbers = frame.select("x", "y", "z")
    path, start = save_table(numbers, tmp_path / name), numbers[:3].to_numpy()
    loaded = KMeans(3, init=start).fit(numbers)
    with memory_budget("1MB"):
        streamed = KMeans(3, init=start).fit(path)
        np.testing.assert_array_equal(streamed.labels_, loaded.labels_)
        with pytest.raises(ValueError, match="names"):
            streamed.predict(save_table(numbers.select("z", "y", "x"), tmp_path / f"other-{name}"))
        with pytest.raises(InputError, match="'kind'"):
            KMeans(3).fit(save_table(frame, tmp_path / f"text-{name}"))


@pytest.mark.parametrize("name", ["t.csv", "twice.csv", "t.parquet", "named.parquet", "directory"])
def test_a_saved_index_is_not_clustered(tmp_path, frame, name):
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    numbers = frame.select("x", "z").to_pandas().query("z > 0")
    path = tmp_path / name
    if name == "directory":
        dd.from_pandas(numbers, npartitions=2).to_parquet(path)
    elif path.suffix == ".parquet":
        numbers.rename_axis("line" if name == "named.parquet" else None).to_parquet(path)
    else:
        numbers.to_csv(path)
        if name == "twice.csv":
            pd.read_csv(path).to_csv(path)
    start = numbers.to_numpy()[:3]
    with memory_budget("1MB"):
        model = KMeans(3, init=start).fit(path)
    assert model.feature_names_in_.tolist() == ["x", "z"]
    np.testing.assert_array_equal(model.labels_, KMeans(3, init=start).fit(numbers).labels_)


@pytest.mark.parametrize(
    ("name", "metric"), [("t.csv", "euclidean"), ("t.csv", "cosine"), ("t", "euclidean")]
)
def test_a_killed_worker_changes_no_result(tmp_path, frame, client, name, metric):
    path = save_table(frame, tmp_path / name)
    options = {"start_rows": [1, 2, 3, 4], "metric": metric, "memory": "2MB"}
    killed = []

    def kill_once(stage):
        if stage.endswith("iteration 1") and not killed:
            held = client.has_what()
            killed.append(client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))])
            os.kill(killed[0], signal.SIGKILL)

    distributed_result = cluster_table(
        path, scheduler=client.scheduler.address, progress=kill_once, **options
    )
    assert killed
    assert_close(distributed_result.as_json(), cluster_table(path, **options).as_json())
    client.wait_for_workers(2, timeout=60)
