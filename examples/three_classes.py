"""Three classes in two variables: one function for each class, and a new point goes to the highest."""

from pathlib import Path

import polars as pl

from cumulo import DiscriminantAnalysis

table = pl.read_csv(Path(__file__).parent / "data" / "three_classes.csv")
model = DiscriminantAnalysis().fit(table.select("x1", "x2"), table["clase"])
print(model.report())

point = pl.DataFrame({"x1": [16.1], "x2": [17.4]})
print("\nAt the point (16.1, 17.4) the functions are")
for name, score in zip(model.classes_, model.group_scores(point)[0], strict=True):
    print(f"  {name}: {score:.2f}")
print(f"so it belongs to {model.predict(point)[0]}.")

print("""
The course notes' Minitab output is about 0.3% away: 68.4786 for the squared distance from w1 to w2,
and -158.22 for w1's constant. That is consistent with data that had more decimals than their table.""")
