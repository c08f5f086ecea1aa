import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from cumulo import cluster_table
from cumulo.reports.text import TextTable, format_numbers, render_report


@given(st.lists(st.text(max_size=120), min_size=1, max_size=12), st.booleans())
def test_any_text_stays_text_and_fits(names, prose):
    header = names[:2] if prose else names
    rows = [[name, *(name if prose else "1.5" for _ in header[1:])] for name in names]
    lines = render_report(
        [names[0], TextTable(names[0], header, rows, names[-1], prose and len(header) > 1)]
    ).split("\n")
    assert max(map(cell_len, lines)) <= 80
    assert not any(ord(letter) < 32 or 127 <= ord(letter) < 160 for line in lines for letter in line)


def test_a_wide_table_continues_below_with_every_cell():
    cells = [str(100_000 + column) for column in range(40)]
    text = render_report([TextTable("", ["name", *cells], [["row", *cells]])])
    assert [
        word for line in text.splitlines() if line.startswith("row") for word in line.split()[1:]
    ] == cells


def test_close_numbers_are_told_apart():
    assert format_numbers([1.7e9 + 0.25, 1.7e9 + 10], by_spread=True) == ["1700000000.25", "1700000010.00"]
    assert format_numbers([0.1 + 0.2, 0.3], by_spread=True) == ["0.30000", "0.30000"]
    assert format_numbers([-1e-9, 2, np.nan]) == ["0.0000", "2.0000", "-"]
    assert format_numbers([1.5e-120]) == ["1.5000e-120"]


@pytest.mark.parametrize(("k", "d"), [(100, 12), (4, 500), (100, 500)])
def test_the_report_stays_short_and_narrow(k, d):
    names = [f"a rather long name for the 測定 in column {column}" for column in range(d)]
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(300, d)), schema=names)
    lines = str(cluster_table(frame, k, effort=0)).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert len(lines) < 200 + 8 * k


def test_escape_codes_in_names_and_cells_are_spelled_out():
    frame = pl.DataFrame(
        {"x\x1b[31m": [1.5, 1.75, 9.5, 9.75] * 2, "[b]kind": ["\x1b]0;a\x07", "\x1b]0;a\x07", "b", "b"] * 2}
    )
    report = str(cluster_table(frame, 2))
    assert "\x1b" not in report
    assert r"[b]kind: \x1b]0;a\x07" in report
