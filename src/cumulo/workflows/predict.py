"""Labelling a table with a saved model: what `cumulo predict` does."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from cumulo.core.atomic_files import AnyPath
from cumulo.estimators.table_classifier import ChunkGroups, TableClassifier
from cumulo.estimators.table_model import TableModel
from cumulo.tables.labelling import ChunkLabels
from cumulo.tables.prediction import Prediction, RowPrediction, find_shifts
from cumulo.tables.preprocessing.encoding import Encoder
from cumulo.tables.preprocessing.levels import count_unseen_levels
from cumulo.tables.preprocessing.preprocessor import MissingCounts
from cumulo.tables.preprocessing.statistics import compute_moments, merge_moments
from cumulo.tables.table import Chunk, Table
from cumulo.tables.writing.writer import write_table

MAX_FAR_ROWS = 100
MAX_PRINTED_ROWS = 25


def predict_table(
    model: TableModel | TableClassifier, table: Table, output: AnyPath | None, device: str = "auto"
) -> tuple[Prediction, list[str]]:
    """Label, summarize and write the rows in one pass. Also returns the names of the added columns."""
    labelling = model.label(table, device=device)
    sizes, far_counts = np.zeros((2, model.k), np.int64)
    far_rows: list[int] = []
    row_predictions: list[RowPrediction] = []
    moments, missing_counts, unseen_counts = [], [], []
    encoder = (
        model.match_encoder(table)
        if isinstance(model, TableModel)
        else Encoder.from_numbers(labelling.columns)
    )

    def summarize_chunk(chunk: Chunk, labelled: ChunkLabels) -> tuple[Any, ...]:
        return chunk.start, labelled, compute_moments(encoder.read(chunk)), encoder.count_unseen(chunk)

    def iterate_output_columns() -> Iterator[dict[str, Any]]:
        for start, labelled, chunk_moments, unseen in labelling.map_chunks(summarize_chunk):
            moments.append(chunk_moments)
            unseen_counts.append(unseen)
            missing_counts.append(labelled.missing_counts)
            sizes[:] += np.bincount(labelled.labels + 1, minlength=model.k + 1)[1:]
            if labelled.far is not None:
                far_counts[:] += np.bincount(labelled.labels[labelled.far], minlength=model.k)
                far_rows.extend(
                    (start + 1 + np.flatnonzero(labelled.far))[: MAX_FAR_ROWS - len(far_rows)].tolist()
                )
            if isinstance(labelled, ChunkGroups) and table.n_rows <= MAX_PRINTED_ROWS:
                row_predictions.extend(_list_row_predictions(start, labelled))
            yield labelled.build_output_columns()

    added = []
    if output is None:
        deque(iterate_output_columns(), maxlen=0)
    else:
        added = write_table(table, iterate_output_columns(), output, used=labelling.columns)
    shifts = []
    if (fitted := model.statistics) is not None:
        shifts = find_shifts(encoder, fitted, merge_moments(moments), model.has_weighted_statistics)
    evaluation = model.evaluate(table) if isinstance(model, TableClassifier) else None
    has_limits = isinstance(model, TableClassifier) or model.limits is not None
    return Prediction(
        table.name,
        labelling.columns,
        model.rule.groups if isinstance(model, TableClassifier) else None,
        sizes,
        far_counts if has_limits else None,
        far_rows,
        shifts,
        count_unseen_levels(unseen_counts),
        MissingCounts.from_chunks(missing_counts),
        table.notes,
        tuple(row_predictions),
        None if isinstance(evaluation, str) else evaluation,
        model.cluster_names if isinstance(model, TableModel) else None,
    ), added


def _list_row_predictions(start: int, labelled: ChunkGroups) -> Iterator[RowPrediction]:
    assert labelled.memberships is not None
    for index, label in enumerate(labelled.labels):
        group = None if label < 0 else labelled.groups[label]
        yield RowPrediction(start + index + 1, group, labelled.scores[index], labelled.memberships[index])
