"""The manual's examples run, and its links resolve.

A page's blocks run in order, with one namespace, in a directory that holds `examples/` and `INPUT_FILES`.
A comment of numbers after a `print` must be what it prints. What `NOT_RUN` matches is only parsed.
"""

import ast
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import unquote, urlsplit

import polars as pl
import pytest
from markdown_it import MarkdownIt
from matplotlib import pyplot
from PIL import Image
from sklearn.datasets import load_sample_image
from typer.main import get_command

from cumulo.cli.main import app, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
NOT_RUN = {
    "installs": r"^(git clone|cd|source|\.|uvx?|pipx) |\bpip3? install\b|-m venv\b",
    "checks and benchmarks": r"^(\w+=\S+ )*(make\b|(bash )?\.ci/|\S*pytest\b)|-m benchmarks\b",
    "needs a GPU": r"\bcuda\b",
    "needs other machines": r"tcp://|^dask (scheduler|worker)\b",
}
COMMAND = r"(\S*/)?cumulo "


def load_photo():
    return Image.fromarray(load_sample_image("china.jpg")[::8, ::8])


def load_penguins():
    return pl.read_csv(ROOT / "examples" / "data" / "penguins.csv", null_values="NA")


# Input files that the pages assume to exist.
INPUT_FILES = {
    "next-month.csv": lambda path: load_penguins()[::2].write_csv(path),
    "photo.jpg": lambda path: load_photo().save(path),
    "scan.tif": lambda path: load_photo().convert("L").save(path),
}


def parse_tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def iter_examples(page):
    """Each Python block and each shell command, with its language. Any other block is output or data."""
    for block in (token for token in parse_tokens(page) if token.type == "fence"):
        if block.info == "python":
            yield "python", "\n" * (block.map[0] + 1) + block.content
        elif block.info in ("sh", "bash") or (not block.info and re.match(COMMAND, block.content)):
            lines = block.content.replace("\\\n", " ").splitlines()
            yield from (("sh", line) for line in lines if shlex.split(line, comments=True))


def is_runnable(example):
    code = re.sub(r"(^|\s)#.*", "", example)
    return not any(re.search(pattern, code) for pattern in NOT_RUN.values())


def run_python(code, page, namespace):
    with redirect_stdout(io.StringIO()) as output:
        exec(compile(code, str(page), "exec"), namespace)
    for expected in re.findall(r"^print\(.*\)  # (\[*-?\d(?:[-\d.\[\], ]|nan)*)(?:$|[,:;] )", code, re.M):
        assert " ".join(expected.partition("...")[0].split()) in " ".join(output.getvalue().split())


def run_shell(line):
    # A plain command runs in this process, which saves a second of imports.
    if re.match(COMMAND, line) and not re.search(r"[|<>$*&;]", line):
        with pytest.raises(SystemExit) as exit_info:
            run(shlex.split(line, comments=True)[1:])
        assert exit_info.value.code == 0, line
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-eo", "pipefail", "-c", line], env=os.environ | {"PATH": path}, check=True)


def check_syntax(language, example):
    if language == "python":
        ast.parse(example)
    elif re.match(COMMAND, example):
        _, name, *arguments = shlex.split(example, comments=True)
        get_command(app).commands[name].make_context(name, arguments)


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if any(iter_examples(page))], ids=get_page_name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for name, write in INPUT_FILES.items():
        if name in page.read_text("utf-8"):
            write(tmp_path / name)
    pyplot.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for language, example in iter_examples(page):
        if not is_runnable(example):
            check_syntax(language, example)
        elif language == "python":
            run_python(example, page, namespace)
        else:
            run_shell(example)
    pyplot.close("all")


def get_inline_tokens(page):
    return [child for token in parse_tokens(page) for child in token.children or ()]


def get_anchors(page):
    """The anchors that GitHub generates for the page's headings."""
    tokens = parse_tokens(page)
    headings = [
        tokens[index + 1].children for index, token in enumerate(tokens) if token.type == "heading_open"
    ]
    titles = ("".join(child.content for child in children).lower() for children in headings)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def iter_links(page):
    """Each relative link and image, as a path and an anchor."""
    for token in get_inline_tokens(page):
        url = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "none:")
        if not url.scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in iter_links(page)
        if not path.exists() or (anchor and anchor not in get_anchors(path))
    ]
    assert broken == []


def test_readme_links_to_every_page():
    linked = {path for path, _ in iter_links(ROOT / "README.md")}
    assert [page.name for page in ROOT.glob("docs/*.md") if page.resolve() not in linked] == []


def test_broken_example_fails():
    with pytest.raises(AssertionError):
        run_shell("cumulo cluster no-such-file.csv")
    with pytest.raises(AssertionError):
        run_python("print(0.1 + 0.1)  # 0.3, the expected output", "page", {})
    with pytest.raises(Exception, match="No such option"):
        check_syntax("sh", "cumulo cluster big.npy --devise cuda")
