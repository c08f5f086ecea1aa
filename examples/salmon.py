"""Alaskan or Canadian? A linear discriminant function on the growth rings of salmon."""

from pathlib import Path

import polars as pl

from cumulo import DiscriminantAnalysis

salmon = pl.read_csv(Path(__file__).parent / "data" / "salmon.csv")
model = DiscriminantAnalysis().fit(salmon.select("Freshwater", "Marine"), salmon["Origin"])
print(model.report(cross_validate=True))

print("""
Minitab prints the same functions with two decimals:
  Alaska: -100.68 + 0.37 Freshwater + 0.38 Marine
  Canada:  -95.14 + 0.50 Freshwater + 0.33 Marine
Marine is about 400, so that rounding shifts the boundary: used by hand, they get 90 rows right, not 93.
The boundary with all the digits that matter is""")
print(f"  {model.boundaries()[0]}")
