"""The record of labelling a table with a saved model, and of how the table differs from the fitted one."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cumulo.tables.classification import Evaluation
from cumulo.tables.preprocessing.encoding import Encoder, format_level
from cumulo.tables.preprocessing.preprocessor import MissingCounts
from cumulo.tables.preprocessing.statistics import Statistics

# A mean has shifted once it moves this many standard deviations plus this many standard errors.
_MIN_MEAN_SHIFT, _MIN_STANDARD_ERRORS = 0.5, 4.0
# A change of units that leaves the mean near 0 changes the deviation; 10 is the smallest usual factor.
_MIN_DEVIATION_RATIO = 8.0
_MIN_ROWS_FOR_DEVIATION = 10


class Shift(NamedTuple):
    """A column whose values differ from those of the fit."""

    column: str
    fitted_mean: float
    mean: float  # NaN where the column is now empty
    fitted_deviation: float
    deviation: float


class RowPrediction(NamedTuple):
    row: int  # a data row, from 1
    group: str | None  # None for a row with a missing value
    scores: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class Prediction:
    name: str  # of the table
    columns: tuple[str, ...]
    groups: tuple[str, ...] | None  # of a discriminant rule; None for clusters
    sizes: np.ndarray
    far_counts: np.ndarray | None  # None where the model has no distance limits
    far_rows: list[int]  # the first few, as data rows from 1
    shifted: list[Shift]
    unseen: dict[str, Counter[Any]]  # by column, the cells with a value that is not among the model's levels
    missing_counts: MissingCounts
    notes: tuple[str, ...]
    row_predictions: tuple[RowPrediction, ...] = ()  # of a discriminant rule, if the table has few rows
    evaluation: Evaluation | None = None  # if the table has the true groups
    cluster_names: tuple[str, ...] | None = None

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum()) + self.missing_counts.empty_rows

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        record = {
            **({"k": len(self.sizes)} if self.groups is None else {"groups": list(self.groups)}),
            **({} if self.cluster_names is None else {"cluster_names": list(self.cluster_names)}),
            "rows": self.n_rows,
            "columns": list(self.columns),
            "sizes": self.sizes.tolist(),
            "far": None if self.far_counts is None else self.far_counts.tolist(),
            "first_far_rows": self.far_rows,
            "shifted": [shift._asdict() for shift in self.shifted],
            "unseen_categories": {
                name: {format_level(value): count for value, count in counts.most_common()}
                for name, counts in self.unseen.items()
            },
            "gaps": self.missing_counts._asdict(),
            "notes": list(self.notes),
        }
        if self.row_predictions:
            record["predictions"] = [prediction._asdict() for prediction in self.row_predictions]
        if self.evaluation is not None and self.groups is not None:
            record["test_accuracy"] = self.evaluation.result.accuracy
            record["test"] = self.evaluation.rows.serialize_result(self.evaluation.result, self.groups)
        return record


def find_shifts(encoder: Encoder, fitted: Statistics, new: Statistics, is_weighted: bool) -> list[Shift]:
    """The columns that are empty, or whose mean or standard deviation has changed.

    `new` is unweighted. If `fitted` is weighted the moments aren't comparable, so a column has shifted
    only if its mean is outside the fitted range.
    """
    tolerance = 1e-12 * np.abs(fitted.means)
    if is_weighted:
        has_shifted = (new.means < fitted.lows - tolerance) | (new.means > fitted.highs + tolerance)
    else:
        standard_errors = np.sqrt(1 / np.maximum(new.counts, 1) + 1 / np.maximum(fitted.counts, 1))
        max_shift = (_MIN_MEAN_SHIFT + _MIN_STANDARD_ERRORS * standard_errors) * fitted.deviations
        has_shifted = np.abs(new.means - fitted.means) > max_shift + tolerance
        has_shifted |= new.deviations > _MIN_DEVIATION_RATIO * fitted.deviations + tolerance
        is_narrower = new.deviations * _MIN_DEVIATION_RATIO + tolerance < fitted.deviations
        has_shifted |= is_narrower & (new.counts >= _MIN_ROWS_FOR_DEVIATION)
    moments = np.column_stack([fitted.means, new.means, fitted.deviations, new.deviations]).tolist()
    # New frequencies of the same categories are no sign of an error.
    has_shifted = (has_shifted | (new.counts == 0)) & (encoder.feature_types != "categorical")
    return [Shift(encoder.feature_names[index], *moments[index]) for index in np.flatnonzero(has_shifted)]
