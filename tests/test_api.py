"""docs/api.md names every public name, command and option, with the current signatures."""

import ast
import inspect
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import cumulo
from cumulo import plots
from cumulo.cli.main import app

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^##+ ([^\n]+)\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S))
COMMANDS = get_command(app).commands
GROUPS = np.repeat([0, 1], 20)
X = 9 * GROUPS[:, None] + np.random.default_rng(0).normal(size=(40, 2))

ESTIMATORS = ["KMeans", "MiniBatchKMeans", "ConstrainedKMeans", "FuzzyKMeans", "DiscriminantAnalysis"]
# Scikit-learn's own members, and those that only model files use.
UNLISTED = r"[gs]et_\w+[^_]|n_features_in_|from_model|model_|rule_"
RESULTS = {
    "Clustering": lambda: cumulo.cluster_table(X, 2),
    "TableModel": lambda: cumulo.cluster_table(X, 2).model,
    "Choice": lambda: cumulo.choose_k(X, random_state=0),
    "DiscriminantReport": lambda: cumulo.DiscriminantAnalysis().fit(X, GROUPS).report(),
    "Boundary": lambda: cumulo.DiscriminantAnalysis().fit(X, GROUPS).boundaries()[0],
    "Segmentation": lambda: cumulo.segment_image(GROUPS.reshape(8, 5), 2),
    "History": lambda: cumulo.history(X, 2, random_state=0),
    "Animation": lambda: cumulo.animate(X, 2),
}


def parse_table_rows(section):
    """The code in the first cell of each row of the section's table, with the second cell."""
    cells = re.findall(r"^\| (`[^|]*) \| ([^|]*) \|", SECTIONS[section], re.M)
    return [(code, second) for first, second in cells for code in re.findall(r"`(.*?)`", first)]


def get_listed_members(section):
    return {code.partition("(")[0]: code for code, _ in parse_table_rows(section)}


def assert_signature(code, function):
    """A default that is itself a function is written as three dots."""
    parameters = [
        p.replace(annotation=p.empty, default=... if inspect.isfunction(p.default) else p.default)
        for p in inspect.signature(function).parameters.values()
    ]
    actual = code.partition("(")[0] + str(inspect.Signature(parameters)).replace("Ellipsis", "...")
    assert ast.unparse(ast.parse(f"def {code}: pass")) == ast.unparse(ast.parse(f"def {actual}: pass"))


def assert_members(section, owner):
    members = get_listed_members(section)
    assert members
    for name, code in members.items():
        member = getattr(owner, name)
        if code != name or inspect.isfunction(member):
            assert_signature(code, member)


def test_api_page_lists_every_public_name():
    assert sorted([*get_listed_members("Functions"), *ESTIMATORS]) == sorted(cumulo.__all__)
    assert_members("Functions", cumulo)


def test_api_page_lists_every_plot():
    assert sorted(get_listed_members("Plots")) == sorted(plots.__all__)
    assert_members("Plots", plots)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_api_page_lists_every_estimator_member(name):
    estimator = getattr(cumulo, name)
    assert_signature(re.search(r"`(.*?)`", SECTIONS[name], re.S)[1], estimator)
    fitted = estimator().fit(X, GROUPS)
    public = {member for member in dir(fitted) if not re.fullmatch(rf"_\w*|{UNLISTED}", member)}
    assert set(get_listed_members(name)) == public - set(fitted.get_params())
    assert_members(name, fitted)


@pytest.mark.parametrize("name", RESULTS)
def test_listed_result_members_exist(name):
    assert_members(name, RESULTS[name]())


def test_api_page_lists_every_command():
    assert [code.split()[1] for code, _ in parse_table_rows("Commands")] == list(COMMANDS)


def test_api_page_lists_every_option_with_its_commands():
    commands_by_option = defaultdict(set)
    for name, command in COMMANDS.items():
        for option in (option for p in command.params for option in p.opts if option.startswith("-")):
            commands_by_option[option].add(name)
    assert {
        code.split()[0]: set(names.split(", ")) for code, names in parse_table_rows("Options")
    } == commands_by_option
