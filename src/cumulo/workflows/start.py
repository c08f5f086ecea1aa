"""The options that `cluster_table` and `animate` share: the columns, and where the clusters start."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from cumulo.core.atomic_files import AnyPath
from cumulo.core.errors import InputError
from cumulo.estimators.table_model import TableModel
from cumulo.fuzzy.fit import FuzzyOptions
from cumulo.reports.columns import describe_unseen_levels
from cumulo.tables.preprocessing.column_names import Names, find_column, find_columns
from cumulo.tables.preprocessing.columns import EncodingOptions
from cumulo.tables.preprocessing.encoding import COORDINATES
from cumulo.tables.preprocessing.features import Features, prepare_features
from cumulo.tables.preprocessing.levels import count_unseen_levels
from cumulo.tables.preprocessing.scaling import ScalingMethod
from cumulo.tables.schema import ReadOptions
from cumulo.tables.table import Table
from cumulo.workflows import initialization


class Start:
    """At most one of `rows`, `partition` and `model`. A refit takes its defaults from the `older` model."""

    def __init__(
        self,
        rows: str | Iterable[int] | None,
        partition: str | None,
        model: AnyPath | TableModel | None,
        columns: Names,
        exclude: Names,
        categorical: Names = None,
        ordinal_levels: str | Iterable[str] | None = None,
        coordinates: Names = None,
    ) -> None:
        count = sum(start is not None for start in (rows, partition, model))
        if count > 1:
            raise InputError("Give just one of --start-rows, --start-partition and --start-model.")
        self.is_given = count == 1
        self._rows, self._partition, self._columns, self._exclude = rows, partition, columns, exclude
        self._encoding = EncodingOptions(categorical, ordinal_levels)
        self._coordinates = coordinates
        if coordinates is not None and any(
            option is not None for option in (columns, categorical, ordinal_levels, model)
        ):
            raise InputError(
                "--coordinates names the only columns to cluster. Leave out --columns, --categorical, "
                "--ordinal-levels and --start-model."
            )
        self.older = None
        if model is not None:
            self.older = initialization.load_start_model(model, columns, exclude, categorical, ordinal_levels)

    def resolve_metric(self, metric: str | None, scale: ScalingMethod | None, is_fuzzy: bool) -> str:
        """Coordinates become unit vectors, whose cosine gives their great-circle distance."""
        if self._coordinates is None and (self.older is None or self.older.encodings != COORDINATES):
            return metric or ("euclidean" if self.older is None else self.older.metric)
        if metric is not None or scale not in (None, "none") or is_fuzzy:
            raise InputError(
                "Coordinates are clustered by great-circle distance. Leave out --metric, --scale and --fuzzy."
            )
        return "cosine"

    def extend_read_options(self, options: ReadOptions) -> ReadOptions:
        return options if self.older is None else options.add_missing_values(self.older.missing)

    def resolve_fuzzy_options(
        self, fuzzy: bool, m: float | str, membership: str | None, max_iter: int
    ) -> FuzzyOptions | None:
        """`membership` implies `fuzzy`. A refit keeps the older membership function unless told otherwise."""
        function = None if self.older is None else self.older.rule
        if not (fuzzy or membership or function):
            if m != "auto":
                raise InputError("--m sets how fuzzy the memberships are. Add --fuzzy, or leave it out.")
            return None
        options = FuzzyOptions(1, m=m, membership=membership or "bezdek", max_iter=max_iter)
        if function is None or m != "auto" or membership not in (None, function.membership):
            return options
        if function.temperature is None:
            return replace(options, m=function.m)
        return replace(options, membership="exponential", temperature=function.temperature)

    def prepare_table(
        self,
        table: Table,
        k: Any,
        weight: str | None,
        scale: ScalingMethod | None,
        label_column: str | None = None,
    ) -> tuple[Features, np.ndarray | None, tuple[str, ...]]:
        """The features, the scaled initial centres if a start is given, and the notes for the report."""
        columns, encoding, notes, older = self._columns, self._encoding, table.notes, self.older
        if self._coordinates is not None:
            columns, encoding = find_columns(table, self._coordinates), EncodingOptions(encodings=COORDINATES)
            if (
                len(set(columns) - set(find_columns(table, self._exclude)) - {weight}) != 2
                or len(columns) != 2
            ):
                raise InputError(
                    f"--coordinates takes two columns with no other role, LAT,LON, got {self._coordinates!r}."
                )
            scale = "none"
        elif older is not None:
            encoder = older.match_encoder(table)
            columns, encoding = encoder.columns, EncodingOptions(encodings=encoder.encodings)
            notes += describe_unseen_levels(count_unseen_levels(table.map_chunks(encoder.count_unseen)))
            weight = weight or initialization.match_weight_column(table, older)
            scale = scale or older.scaling.method
        partition = (
            None if self._partition is None else find_column(table, self._partition, "--start-partition")
        )
        roles = {label_column if columns is None else None: "row names", partition: "starting clusters"}
        features = prepare_features(
            table,
            columns=columns,
            exclude=self._exclude,
            weight=weight,
            scale=scale,
            reserved={name: role for name, role in roles.items() if name is not None},
            encoding=encoding,
        )
        centers = None
        if self._rows is not None:
            centers = initialization.init_from_rows(features, self._rows)
        elif partition is not None:
            centers, note = initialization.init_from_partition(features, partition, k)
            notes = (*notes, note)
        elif older is not None:
            centers = initialization.init_from_model(features, older)
        if centers is not None and k not in (None, "auto", len(centers)):
            raise InputError(f"k is {k}, but the start has {len(centers)} clusters. Leave out -k.")
        return features, centers, notes
