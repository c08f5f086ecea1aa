"""Clustering a table: choose and scale its columns, fit, and describe the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from cumulo.constrained.fit import ConstrainedResult, fit_constrained
from cumulo.constrained.limits import SizeOptions, parse_size_options
from cumulo.core.atomic_files import AnyPath
from cumulo.core.cluster_count import ClusterCount, parse_cluster_count
from cumulo.core.errors import InputError
from cumulo.core.random_state import resolve_seed
from cumulo.core.rows import Rows
from cumulo.estimators.table_model import TableModel, compute_far_limits
from cumulo.fuzzy.fit import FuzzyOptions, FuzzyResult, fit_fuzzy
from cumulo.kmeans.fit import KMeansOptions, KMeansResult, fit_kmeans
from cumulo.kmeans.lloyd import Observer
from cumulo.kmeans.metric import METRICS
from cumulo.kmeans.summary import summarize_clusters
from cumulo.model_selection.selection import select_k
from cumulo.model_selection.structure import assess_structure
from cumulo.tables.cluster_means import compute_cluster_means
from cumulo.tables.preprocessing.column_names import Names, find_column
from cumulo.tables.preprocessing.coordinates import to_degrees, to_kilometers
from cumulo.tables.preprocessing.encoding import NUMBER
from cumulo.tables.preprocessing.features import Features
from cumulo.tables.preprocessing.scaling import ScalingMethod
from cumulo.tables.profiles.description import describe_clusters
from cumulo.tables.profiles.names import check_name_count, parse_cluster_names
from cumulo.tables.reading.reader import open_table
from cumulo.tables.schema import ReadOptions
from cumulo.workflows.choice_result import ChoiceResult
from cumulo.workflows.cluster_result import Clustering
from cumulo.workflows.initialization import MAX_TABLE_CLUSTERS
from cumulo.workflows.size_limits import check_table_supported, restrict_cluster_count
from cumulo.workflows.start import Start

# Up to this many cells, the fit runs until no label changes, so that each centre is exactly its rows' mean.
_MAX_CELLS_WITHOUT_TOLERANCE = 1_000_000
_MAX_ITERATIONS = 1000


def _ignore_progress(stage: str) -> None:
    pass


@dataclass(frozen=True)
class FitSettings:
    """The options of `cluster_table` that concern the fit, validated once."""

    k: ClusterCount
    fuzzy: FuzzyOptions | None
    metric: str
    effort: int | Literal["auto"]
    seed: int
    device: str
    progress: Callable[[str], None]
    sizes: SizeOptions | None
    init: np.ndarray | None = None  # scaled centres

    def __post_init__(self) -> None:
        counts = [self.k[0], self.k[-1]] if isinstance(self.k, range) and self.k else [self.k]
        if self.k != "auto" and not all(
            isinstance(k, Integral) and 1 <= k <= MAX_TABLE_CLUSTERS for k in counts
        ):
            raise InputError(
                f"k must be an integer from 1 to {MAX_TABLE_CLUSTERS:,}, a range or auto, got {self.k!r}."
            )
        if self.metric not in METRICS:
            raise InputError(f"--metric must be euclidean or cosine, got {self.metric!r}.")
        if self.fuzzy and self.metric != "euclidean":
            raise InputError("Fuzzy k-means uses Euclidean distance. Leave out --metric or --fuzzy.")
        if self.fuzzy and self.sizes:
            raise InputError("Size limits need each row in one cluster. Leave out --fuzzy, or the limits.")

    def create_observer(self, stage: str) -> Observer:
        return lambda iteration: self.progress(f"{stage}: iteration {iteration.number}")


def cluster_table(
    frame_or_path: Any,
    k: ClusterCount | str = "auto",
    *,
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    ordinal_levels: str | Iterable[str] | None = None,
    weight: str | None = None,
    scale: ScalingMethod | None = None,
    fuzzy: bool = False,
    m: float | Literal["auto"] = "auto",
    membership: Literal["bezdek", "exponential"] | None = None,
    metric: str | None = None,
    coordinates: Names = None,
    size_min: int | Sequence[int] | None = None,
    size_max: int | Sequence[int] | None = None,
    balanced: bool = False,
    effort: int | Literal["auto"] = "auto",
    random_state: Any = 0,
    device: str = "auto",
    start_rows: str | Iterable[int] | None = None,
    start_partition: str | None = None,
    start_model: AnyPath | TableModel | None = None,
    label_column: str | None = None,
    cluster_names: str | Iterable[str] | None = None,
    memory: int | str | None = None,
    scheduler: str | None = None,
    progress: Callable[[str], None] = _ignore_progress,
    **reading: Any,
) -> Clustering:
    """Cluster the rows of a file, a pandas or Polars frame, or an array, as `cumulo cluster` does.

    Parameters
    ----------
    k : the number of clusters; or "auto", a range such as `range(3, 9)` or "3-8", to choose it.
    columns, exclude : the columns to use, or to leave out. By default every measurement is used.
    categorical : columns to use as categories, including numeric codes.
    ordinal_levels : rating words, lowest first. Columns that hold them are used as the numbers 1, 2, ...
    weight : a column of row weights.
    scale : "auto" (the default, except for arrays and vectors), "standard", "minmax" or "none".
    fuzzy, m : fit fuzzy k-means with this exponent, and add a membership column for each cluster.
    membership : the fuzzy membership function, "bezdek" (the default) or "exponential". It implies `fuzzy`.
    metric : "euclidean" (the default) or "cosine".
    coordinates : a latitude and a longitude column, in degrees, to cluster by great-circle distance.
    size_min, size_max : the least and the most rows in a cluster: one number, or one for each cluster.
    balanced : make the sizes differ by at most 1. A refit keeps the older limits unless any is given.
    effort : how hard to search for a better optimum, from 0 to 3.
    random_state : the seed, which the command calls `--seed`.
    start_rows : data rows, numbered from 1, to start the clusters from.
    start_partition : a column that holds each row's starting cluster.
    start_model : an older model, whose columns, weights, scaling method and cluster numbers carry over.
    label_column : the column that names the typical and unusual rows in the report.
    cluster_names : a name for each cluster, in the order of their numbers. A refit keeps the older ones.
    memory : a budget such as "2GB". A file that needs more is streamed.
    scheduler : the address of a Dask cluster to work on.
    progress : called with a few words at each stage.
    reading : `sheet`, `encoding`, `separator`, `decimal`, `header` and `missing`, for a file.

    Returns
    -------
    A `Clustering`. Its `frame` is the input, as the same type of frame, plus `cluster` and `distance`.
    Printing it gives the report.
    """
    options = ReadOptions.from_keywords("cluster_table", reading)
    start = Start(
        start_rows, start_partition, start_model, columns, exclude, categorical, ordinal_levels, coordinates
    )
    options = start.extend_read_options(options)
    fuzzy_options = start.resolve_fuzzy_options(fuzzy, m, membership, _MAX_ITERATIONS)
    names = None if start.older is None else start.older.cluster_names
    if cluster_names is not None:
        names = parse_cluster_names(cluster_names)
    settings = FitSettings(
        parse_cluster_count(k) if isinstance(k, str) else k,
        fuzzy_options,
        start.resolve_metric(metric, scale, fuzzy_options is not None),
        effort,
        resolve_seed(random_state),
        device,
        progress,
        parse_size_options(size_min, size_max, balanced) or getattr(start.older, "size_options", None),
    )

    progress("Reading")
    with open_table(frame_or_path, options, memory=memory, scheduler=scheduler) as table:
        if label_column is not None:
            label_column = find_column(table, label_column, "--label-column")
            table.load_text([label_column])
        features, init, notes = start.prepare_table(table, settings.k, weight, scale, label_column)
        settings = replace(settings, init=init)
        if isinstance(settings.k, Integral):
            check_name_count(names, int(settings.k))
        return _cluster_features(features, settings, options.missing, notes, label_column, names)


def _cluster_features(
    features: Features,
    settings: FitSettings,
    missing: tuple[str, ...],
    notes: tuple[str, ...],
    label_column: str | None,
    cluster_names: tuple[str, ...] | None,
) -> Clustering:
    if settings.metric == "cosine" and features.missing_counts.cells:
        name = features.columns[features.encoder.column_indices[features.statistics.counts.argmin()]]
        raise InputError(
            f"A row with missing values has no direction, so --metric cosine can't label it. Column {name!r} "
            f"of {features.table.name} has the most. Fill them in (with 0, if they mean none), leave the "
            "incomplete columns out with --exclude, or use --metric euclidean."
        )
    if settings.sizes:
        check_table_supported(features, settings.device)
    rows = features.to_rows(settings.device)
    hard_fit, choice_of_k = (_fit_with_limits if settings.sizes else _fit_hard)(features, rows, settings)
    constrained = hard_fit if isinstance(hard_fit, ConstrainedResult) else None
    check_name_count(cluster_names, len(hard_fit.centers))
    if constrained and choice_of_k is None and settings.init is None and not isinstance(settings.k, Integral):
        notes += (f"The size limits set k = {len(hard_fit.centers)}.",)
    fuzzy_fit = _fit_fuzzy(rows, settings, hard_fit)
    fit = fuzzy_fit or hard_fit

    settings.progress("Summarising")
    labels, is_geographic = (
        None if constrained is None else constrained.labels,
        features.encoder.is_geographic,
    )
    centers, dispersion, total_sum_of_squares = summarize_clusters(
        rows, fit.centers, settings.metric, labels, to_kilometers if is_geographic else None
    )
    structure = assess_structure(
        rows, fit.centers, metric=settings.metric, seed=settings.seed, choice=choice_of_k
    )
    del rows  # labelling scales each chunk again
    encodings = features.encoder.encodings
    model = TableModel(
        features.columns,
        features.scaling,
        fit.centers,
        settings.metric,
        None if fuzzy_fit is None else fuzzy_fit.membership_function,
        features.compute_unweighted_statistics(),
        weight=features.preprocessor.weight,
        missing=missing,
        cluster_names=cluster_names,
        encodings=None if set(encodings) == {NUMBER} else encodings,
        cluster_means=to_degrees(fit.centers) if is_geographic else None,
        size_options=settings.sizes,
        distance_offsets=None if constrained is None else constrained.distance_offsets,
    )
    labelling = model.label_table(features.table, settings.device, labels)
    centers = model.cluster_centers_ if is_geographic else features.scaling.inverse_transform(centers)
    if (warped := list(features.scaling.warps)) and fuzzy_fit is None:
        # The inverse of a warped centre is not the mean of the cluster's rows.
        names = [features.names[index] for index in warped]
        centers[:, warped] = compute_cluster_means(labelling, names, model.weight, model.k)
        model = replace(model, cluster_means=np.where(np.isnan(centers), model.cluster_centers_, centers))
    return Clustering(
        features=features,
        metric=settings.metric,
        centers=centers,
        scaled_centers=fit.centers,
        spread=dispersion,
        total_sum_of_squares=total_sum_of_squares,
        n_iter=fit.n_iter,
        converged=fit.converged,
        structure=structure,
        notes=notes,
        description=describe_clusters(labelling, features, fit.centers, dispersion, label_column),
        cluster_names=cluster_names,
        choice_of_k=choice_of_k,
        fuzzy=fuzzy_fit,
        constrained=constrained,
        model=replace(model, limits=compute_far_limits(dispersion)),
        labelling=labelling,
    )


def _fit_hard(
    features: Features, rows: Rows, settings: FitSettings
) -> tuple[KMeansResult, ChoiceResult | None]:
    options = KMeansOptions(1, max_iter=_MAX_ITERATIONS, metric=settings.metric, effort=settings.effort)
    if rows.n_rows * rows.n_columns <= _MAX_CELLS_WITHOUT_TOLERANCE:
        options = replace(options, tol=0.0)
    k, observer = settings.k, settings.create_observer("Clustering")
    if settings.init is not None:
        k, options = len(settings.init), replace(options, init=settings.init)
    if k == "auto" or isinstance(k, range):
        settings.progress("Choosing k")
        ks = k if isinstance(k, range) else None
        choice = select_k(
            rows, ks, options=options, seed=settings.seed, always_segment=True, observer=observer
        )
        return choice.fit, ChoiceResult(**vars(choice))
    if k > rows.n_rows:
        raise InputError(
            f"Can't make {k} clusters from {features.table.name}, whose usable rows number {rows.n_rows:,}. "
            "Ask for fewer with -k."
        )
    settings.progress("Clustering")
    options = replace(options, n_clusters=int(k))
    if settings.sizes:
        limits = settings.sizes.resolve(rows.n_rows, int(k))
        return fit_constrained(rows, options, *limits, settings.seed, observer), None
    return fit_kmeans(rows, options, settings.seed, observer), None


def _fit_with_limits(
    features: Features, rows: Rows, settings: FitSettings
) -> tuple[KMeansResult, ChoiceResult | None]:
    """Choose k without the limits, and move it to the nearest value that they allow."""
    assert settings.sizes is not None
    k = settings.k if settings.init is None else len(settings.init)
    (k, allowed), choice = restrict_cluster_count(k, settings.sizes, rows.n_rows), None
    if k == "auto" or isinstance(k, range):
        fit, choice = _fit_hard(features, rows, replace(settings, k=k))
        k = min(max(len(fit.centers), allowed[0]), allowed[-1])
        choice = choice if k == len(fit.centers) else None
    return _fit_hard(features, rows, replace(settings, k=k))[0], choice


def _fit_fuzzy(rows: Rows, settings: FitSettings, hard_fit: KMeansResult) -> FuzzyResult | None:
    if settings.fuzzy is None:
        return None
    options = replace(settings.fuzzy, n_clusters=len(hard_fit.centers))
    if settings.init is not None:
        options = replace(options, init=settings.init)
    return fit_fuzzy(rows, options, settings.seed, settings.create_observer("Fuzzy clustering"), hard_fit)
