"""The pages, opened in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from cumulo.cli.main import app
from cumulo.workflows.animate import animate
from tests.plots.artists import make_blobs

NAMES = ["<script>document.title = 'ran'</script>", '"><img src=stray.png> &amp; {{ 7 * 7 }}']
GROUPS = ["<b>bold</b>", "</td></table><!--"]
REPORTS = {
    "cluster": ["-k", "2", "--label-column", "kind", "--cluster-names", ",".join(GROUPS)],
    "choose-k": ["--max-k", "3"],
    "discriminate": ["--group", "kind"],
}

# Opens each page in a narrow frame, operates the player, and records the results.
PROBE = """<!DOCTYPE html><link rel="icon" href="data:,"><pre></pre><script>
const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

async function open(name) {
  const frame = Object.assign(document.createElement("iframe"), { src: name + ".html", width: 400 });
  await new Promise((done) => { frame.onload = done; document.body.append(frame); });
  return frame.contentDocument;
}

const inspectPage = (page) => ({
  title: page.title,
  text: page.body.innerText,
  widths: [...page.images].map((image) => image.naturalWidth),
  tables: page.querySelectorAll("table").length,
  markup: page.querySelectorAll("script, b").length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
});

async function operatePlayer(page) {
  const visibleFrames = [], element = (id) => page.getElementById(id);
  const recordFrame = () =>
    visibleFrames.push([...page.images].flatMap((image, i) => (image.offsetWidth ? [i] : [])));
  recordFrame();
  for (const id of ["back", "next", "next", "back"]) { element(id).click(); recordFrame(); }
  page.dispatchEvent(new KeyboardEvent("keydown", { key: "End" })); recordFrame();
  element("position").value = 1; element("position").dispatchEvent(new Event("input")); recordFrame();
  element("play").click(); await pause(1000); recordFrame();
  await pause(3000); recordFrame();
  return { ...inspectPage(page), visibleFrames, button: element("play").textContent };
}

(async () => {
  const results = {};
  for (const name of ["cluster", "choose-k", "discriminate"]) results[name] = inspectPage(await open(name));
  results.player = await operatePlayer(await open("player"));
  document.querySelector("pre").textContent = JSON.stringify(results);
})();
</script>"""


def write_pages(directory):
    X, labels, _ = make_blobs(40, 2, 2)
    table = pl.DataFrame(X, schema=NAMES).with_columns(kind=pl.Series(GROUPS).gather(labels))
    data = directory / "a&lt;b.csv"
    table.write_csv(data)
    for name, options in REPORTS.items():
        app([name, str(data), *options, "--report", str(directory / f"{name}.html")], standalone_mode=False)
    animate(data, 2, max_iter=1).save(directory / "player.html", dots_per_inch=40)
    (directory / "probe.html").write_text(PROBE)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    directory, requests = tmp_path_factory.mktemp("pages"), []
    write_pages(directory)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom virtual-time-budget=20000"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"  # Chromium won't start as root with it
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        arguments = [f"--{flag}" for flag in (*flags.split(), f"user-data-dir={directory / 'profile'}")]
        address = f"http://127.0.0.1:{server.server_port}/probe.html"
        try:
            page = subprocess.run(
                [chromium, *arguments, address], capture_output=True, timeout=120, check=True
            )
        finally:
            server.shutdown()
    payload = re.search("<pre>(.*?)</pre>", page.stdout.decode(), re.DOTALL)[1]
    return json.loads(html.unescape(payload)) | {"requests": requests}


@pytest.mark.parametrize(("name", "figure_count"), [("cluster", 2), ("choose-k", 1), ("discriminate", 1)])
def test_report_fits_narrow_screen(results, name, figure_count):
    page = results[name]
    assert len(page["widths"]) == figure_count
    assert min(page["widths"]) > 500
    assert page["tables"] >= 1
    assert page["overflow"] == 0


@pytest.mark.parametrize("name", REPORTS)
def test_user_text_is_escaped(results, name):
    page = results[name]
    assert page["markup"] == 0
    for text in NAMES if name == "choose-k" else [*NAMES, *GROUPS, "a&lt;b.csv"]:
        assert text in page["text"]


def test_pages_make_no_further_requests(results):
    assert sorted(results["requests"]) == sorted(f"/{name}.html" for name in [*REPORTS, "player", "probe"])


def test_player_controls_step_and_play(results):
    player = results["player"]
    assert player["visibleFrames"] == [[0], [0], [1], [2], [1], [3], [1], [2], [3]]
    assert player["button"] == "Play"
    assert min(player["widths"]) > 0
    assert "4 / 4" in player["text"]
