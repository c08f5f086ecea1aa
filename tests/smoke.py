"""Run every command and estimator of an installed Cumulo: `python tests/smoke.py`.

It needs nothing but the plain install, so `.ci/install` can run it in a bare environment. With `--dask`,
it checks that extra too.
"""

import json
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from PIL import Image
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import cumulo

DATA = Path(__file__).resolve().parents[1] / "examples" / "data"
PENGUINS, SALMON = DATA / "penguins.csv", DATA / "salmon.csv"
GROUPS = np.repeat([0, 1, 2], 100)
ROWS = 20 * np.eye(3, 40)[GROUPS] + np.random.default_rng(0).normal(size=(300, 40))


def run_command(*arguments):
    command = [Path(sys.executable).with_name("cumulo"), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json"))


def check_estimators():
    for rows in (ROWS, ROWS[:, :3].astype(np.float32), sparse.csr_array(ROWS), pl.DataFrame(ROWS)):
        assert adjusted_rand_score(GROUPS, cumulo.KMeans(3, random_state=0).fit_predict(rows)) == 1
    assert cumulo.k_means([[0], [1], [10], [11]], 2)[2] == 1
    assert sorted(GROUPS[cumulo.kmeans_plusplus(ROWS[:, :3], 3, random_state=0)[1]]) == [0, 1, 2]
    assert cumulo.choose_k(ROWS, random_state=0).k == 3
    assert np.allclose(cumulo.silhouette_samples([[0], [2], [10]], [0, 0, 5]), [0.8, 0.75, 0])
    for model in (cumulo.FuzzyKMeans(3, random_state=0), cumulo.DiscriminantAnalysis("quadratic")):
        cumulo.save(model.fit(ROWS, GROUPS), "model.json")
        assert adjusted_rand_score(GROUPS, cumulo.load("model.json").predict_proba(ROWS).argmax(1)) == 1


def check_tables():
    outputs = ["--model", "penguins.json", "--report", "clusters.html", "--plot", "clusters.png"]
    assert run_json_command("cluster", PENGUINS, "-k", 3, "-o", "labelled.xlsx", *outputs)["sizes"] == [
        132,
        123,
        87,
    ]
    assert "<img" in Path("clusters.html").read_text("utf-8")
    run_command("predict", "penguins.json", "labelled.xlsx", "-o", "again.parquet")
    relabelled = pl.read_parquet("again.parquet")
    assert relabelled["cluster"].equals(relabelled["cluster_2"])

    french = "Région;Température;Marée\nÎle;1,5;1\nCôte;2,5;2\nRhône;30,0;9,5\n"
    Path("french.csv").write_text(french, "cp1252")
    result = run_json_command("cluster", "french.csv", "-k", 2)
    assert result["columns"] == ["Température", "Marée"]
    assert np.allclose(result["centers"], [[2, 1.5], [30, 9.5]])

    np.savetxt("blobs.csv", ROWS[:, :3], delimiter=",")
    assert run_json_command("choose-k", "blobs.csv", "--plot", "criteria.svg")["k"] == 3
    output = run_command(
        "discriminate", SALMON, "--group", "Origin", "--cross-validate", "--plot", "rule.pdf"
    )
    assert "8.29187" in output


def check_images():
    Image.fromarray(np.uint8(100 * np.eye(3)[GROUPS]).reshape(30, 10, 3)).save("bands.png")
    run_command("segment", "bands.png", "-k", 3, "--smooth", "-o", "poster.png")
    with Image.open("poster.png") as poster:
        assert [count for count, _ in poster.getcolors()] == [100, 100, 100]
    run_command("animate", SALMON, "-k", 2, "--max-iter", 1, "-o", "steps.gif")
    with Image.open("steps.gif") as steps:
        assert steps.n_frames > 1


def check_dask():
    from dask import array, distributed

    with distributed.Client(processes=False, dashboard_address=None):
        labels = cumulo.KMeans(3, random_state=0).fit_predict(array.from_array(ROWS, chunks=(70, -1)))
        assert adjusted_rand_score(GROUPS, labels.compute()) == 1


if __name__ == "__main__":
    with TemporaryDirectory() as directory, chdir(directory):
        check_estimators()
        check_tables()
        check_images()
        if "--dask" in sys.argv:
            check_dask()
    print(f"Cumulo {cumulo.__version__} works on Python {sys.version.split()[0]}.")
