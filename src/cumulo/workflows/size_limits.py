"""The size options of `cluster_table`: what they rule out, and the k that they allow."""

from cumulo.constrained.limits import SizeOptions
from cumulo.core.cluster_count import ClusterCount
from cumulo.core.errors import InputError
from cumulo.tables.preprocessing.features import Features


def check_table_supported(features: Features, device: str) -> None:
    """Refuse what size limits cannot be combined with, before the rows are loaded."""
    if features.preprocessor.weight is not None:
        raise InputError(
            "Size limits count rows, so they cannot be combined with weights. Leave out --weight."
        )
    if features.missing_counts.cells:
        name = features.columns[features.encoder.column_indices[features.statistics.counts.argmin()]]
        raise InputError(
            f"Size limits need complete rows, but {features.table.name} has missing values in "
            f"{features.missing_counts.incomplete_rows:,} of its rows, most in column {name!r}. "
            "Fill them in, or leave the incomplete columns out with --exclude."
        )
    if device not in ("auto", "cpu") or features.table.client is not None:
        raise InputError(
            "Size limits are solved in this process, on the CPU. Leave out --device and --scheduler."
        )


def restrict_cluster_count(k: ClusterCount, sizes: SizeOptions, n_rows: int) -> tuple[ClusterCount, range]:
    """Narrow a range of k, or "auto", to what the limits allow, which is returned too."""
    allowed = sizes.find_cluster_counts(n_rows)
    if k != "auto" and not isinstance(k, range):
        sizes.validate(n_rows, int(k))
        return k, allowed
    candidates = allowed if k == "auto" else [count for count in k if count in allowed]
    if not candidates:
        sizes.validate(n_rows, max(allowed.start, 1) if k == "auto" else k[0])
    if len(candidates) == 1:
        return candidates[0], allowed
    return k if k == "auto" else range(candidates[0], candidates[-1] + 1, k.step), allowed
