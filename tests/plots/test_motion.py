from itertools import islice

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cumulo import FuzzyKMeans, InputError, KMeans, Partition, animate, cluster_table, history
from tests import oracle
from tests.plots.artists import make_blobs

FOUR_POINTS = np.array([[1, 3], [1.5, 3.2], [1.3, 2.8], [3, 1]])


def test_four_points_history_matches_known_answer():
    run = history(FOUR_POINTS, 2, init=Partition([0, 1, 1, 1]))
    np.testing.assert_allclose(run.centers, [[[1, 3], [1.9333, 2.3333]], [[1.2667, 3], [3, 1]]], atol=1e-4)
    assert run.labels(0).tolist() == run.labels().tolist() == [0, 0, 0, 1]
    assert run.errors[-1] == pytest.approx(0.206667, abs=1e-6)
    assert (run.moved.tolist(), run.converged) == ([4, 0], True)


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 5), st.booleans())
def test_each_step_matches_lloyd_oracle(seed, d, k, weighted):
    X = make_blobs(60, d, 3, seed)[0]
    weights = np.random.default_rng(seed).uniform(0.5, 2, 60) if weighted else np.ones(60)
    run = history(X, k, random_state=seed, sample_weight=weights if weighted else None)
    for step, centers in enumerate(run.centers):
        labels = oracle.compute_labels(X, centers)
        np.testing.assert_array_equal(run.labels(step), labels)
        assert run.errors[step] == pytest.approx(oracle.compute_inertia(X, centers, weights))
        np.testing.assert_allclose(
            run.compute_distances(step) ** 2, oracle.compute_squared_distances(X, centers)
        )
        if step < run.n_iter and not run.relocated[step]:
            sums, sizes = oracle.compute_sums(X, labels, k, weights)
            np.testing.assert_allclose(run.centers[step + 1], sums / sizes[:, None], atol=1e-9)
            assert run.updated_errors[step] == pytest.approx(
                ((X - run.centers[step + 1][labels]) ** 2).sum(1) @ weights
            )
            assert run.moved[step + 1] == np.count_nonzero(run.labels(step + 1) != labels)
    assert run.converged
    assert (np.diff(np.bincount(run.labels(), weights)) <= 1e-9).all()


@pytest.mark.parametrize("unit", [1, 1e-170, 1e150])
def test_history_ends_at_estimator_centers(unit):
    X = make_blobs(200, 2, 5)[0] * unit
    model = KMeans(4, init=X[:4], tol=0, effort=0).fit(X)
    run = history(X, 4, init=X[:4])
    np.testing.assert_array_equal(run.centers[[0, -1]], [X[:4], model.cluster_centers_])
    np.testing.assert_array_equal(run.labels(), model.labels_)


def test_run_at_max_iter_ends_with_stopped_frame():
    animation = animate(np.random.default_rng(0).uniform(size=(300, 2)), 6, max_iter=1)
    assert not animation.history.converged
    titles = [step.title for step in animation.steps]
    assert titles == ["Start", "Iteration 1: assign", "Iteration 1: update", "Stopped"]


def test_history_converges_with_fewer_distinct_rows_than_clusters():
    run = history(np.repeat(np.eye(2), 3, 0), 4, random_state=0)
    assert run.converged
    assert run.errors[-1] == 0
    assert len(set(run.labels())) == 2


def test_animation_centers_are_in_original_units():
    frame = pl.DataFrame({"name": list("abcde"), "x": [1, 2, 9, 10, None], "y": [1e3, 2e3, 9e3, 8e3, None]})
    animation = animate(frame, 2, init=[[0, 0], [10, 1e4]])
    np.testing.assert_allclose(
        animation.centers, [[[0, 0], [10, 1e4]], [[1.5, 1500], [9.5, 8500]]], atol=1e-9
    )


def test_error_decreases_with_missing_values():
    X = make_blobs(80, 3, 4)[0]
    X[::7, 1] = np.nan
    run = animate(X, 4, init="random").history
    assert (run.errors[:-1] >= run.updated_errors).all()
    assert (run.updated_errors * (1 + 1e-12) >= run.errors[1:]).all()


@pytest.mark.parametrize("d", [1, 3, 5])
def test_frames_differ_for_any_column_count(d):
    animation = animate(make_blobs(40, d, 3)[0], 3, max_iter=1)
    assert len({frame.tobytes() for frame in animation.frames(30)}) == 4


def test_command_writes_gif(command, examples, tmp_path):
    status, printed, messages = command(
        "animate", examples / "salmon.csv", "-k", 2, "--max-iter", 1, "-o", tmp_path / "run.gif"
    )
    assert status == 0
    assert "Freshwater" in printed
    assert "4 frames" in messages
    with Image.open(tmp_path / "run.gif") as gif:
        assert (gif.n_frames, gif.info["loop"]) == (4, 0)
        gif.seek(3)
        colors = {color for _, color in gif.convert("RGB").getcolors(1000)}
    assert (255, 255, 255) in colors
    assert any(blue > 150 and red < 50 for red, _, blue in colors)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", 2, "-o", "run.mp4"], ".gif or .html"),
        (["-o", "run.gif"], "with -k"),
        (["-k", 3, "--start-rows", "1,2"], "start has 2 clusters"),
        (["--start-rows", "1,2", "--init", "first"], "just one of"),
        (["-k", 0, "-o", "run.gif"], "from 1 to 1,000 clusters"),
        (["-k", 101, "-o", "run.gif"], "too few for 101"),
        (["-k", 2, "-o", "run.gif", "--max-iter", 9999], "from 1 to 300 iterations"),
        (["-k", 2, "-o", "absent/run.gif"], "doesn't exist"),
    ],
)
def test_invalid_options_exit_with_one_message(command, examples, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, messages = command("animate", examples / "salmon.csv", *arguments)
    assert status == 2
    assert message in messages
    assert not list(tmp_path.iterdir())


def test_output_never_overwrites_input(tmp_path):
    path = tmp_path / "rows.html"
    path.write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(InputError, match="input"):
        animate(path, 2, path)
    assert path.read_text() == "x,y\n1,2\n3,4\n"


def test_relocation_of_empty_center_is_its_own_step():
    animation = animate(np.array([[0], [1], [10]]), 2, init=[[0], [100]], scale="none")
    run = animation.history
    assert run.centers[..., 0].tolist() == [[0, 100], [0, 10], [0.5, 10]]
    assert (run.errors.tolist(), run.updated_errors.tolist()) == ([101, 1, 0.5], [101, 0.5])
    assert (run.labels(0).tolist(), run.moved.tolist()) == ([0, 0, 0], [3, 1, 0])
    assert animation.steps[2].title == "Iteration 1: relocate"
    assert "1 -> 2" in run.report()


def test_command_prints_four_points_case(command, examples):
    status, printed, _ = command(
        "animate", examples / "four_points.csv", "--start-partition", "start", "--scale", "none"
    )
    printed = " ".join(printed.split())
    assert status == 0
    for expected in ("2 1.9333 2.3333", "0.5385 0.9690 1", "2.8284 1.7075 2", "1 1.2667 3.0000", "0.206667"):
        assert expected in printed


def test_starts_end_at_centers_of_cluster_table(examples):
    path = examples / "salmon.csv"
    model = cluster_table(path, 3).model
    for start in ({"start_rows": [1, 2, 60]}, {"start_partition": "Origin"}, {"start_model": model}):
        np.testing.assert_allclose(animate(path, **start).centers[-1], cluster_table(path, **start).centers)


@pytest.mark.parametrize("membership", ["bezdek", "exponential"])
def test_fuzzy_run_ends_near_estimator_centers(membership):
    X = make_blobs(30, 2, 3)[0]
    animation = animate(X, 3, init=X[:3] + 1, membership=membership, scale="none")
    run, model = animation.history, FuzzyKMeans(3, init=X[:3] + 1, membership=membership).fit(X)
    np.testing.assert_array_equal(run.centers[0], X[:3] + 1)
    np.testing.assert_allclose(run.compute_memberships(), model.predict_proba(X), atol=0.01)
    assert (np.diff(run.errors) <= 1e-9).all()
    assert "memberships" in animation.report()
    assert len({frame.tobytes() for frame in islice(animation.frames(20), 3)}) == 3


def test_slides_have_one_file_or_page_for_each_step(tmp_path):
    animation = animate(FOUR_POINTS, 2, init=Partition([0, 1, 1, 1]))
    (tmp_path / "step-009.png").touch()
    with pytest.warns(UserWarning, match="step-009.png"):
        paths = animation.save(tmp_path / "step.png", 20)
    assert [path.name for path in paths] == [f"step-00{number}.png" for number in range(1, 5)]
    assert len({path.read_bytes() for path in paths}) == 4
    assert b"/Count 4" in animation.save(tmp_path / "steps.pdf")[0].read_bytes()
