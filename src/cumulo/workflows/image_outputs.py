"""The output files of `segment` and `predict` for images. All of them are written, or none."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cumulo.core.atomic_files import defer_commits, validate_output_path
from cumulo.core.errors import InputError
from cumulo.estimators.image_model import ImageModel, SegmentedImage
from cumulo.images import writing
from cumulo.images.dithering import check_ditherable
from cumulo.images.membership_maps import build_membership_paths, warn_about_stale_maps
from cumulo.images.raster import Raster
from cumulo.images.reading import has_image_suffix, read_mask
from cumulo.images.summary import PixelCounts, SegmentSummary, check_csv_suffix, write_csv

_MAX_VALIDATED_MAPS = 99


@dataclass(frozen=True)
class ImageOutputs:
    """The first four are written for each image. They are directories if there are several images."""

    output: Path | None = None
    labels: Path | None = None
    overlay: Path | None = None
    memberships: Path | None = None
    measurements: Path | None = None
    palette: Path | None = None
    model: Path | None = None
    dither: bool = False

    @property
    def per_image(self) -> dict[str, Path]:
        names = ("output", "labels", "overlay", "memberships")
        return {name: path for name in names if (path := getattr(self, name))}

    @property
    def shared(self) -> list[Path]:
        return [path for path in (self.measurements, self.palette, self.model) if path]


class OutputWriter:
    """Names, validates and writes the files of `ImageOutputs`, inside `open_outputs`."""

    def __init__(self, outputs: ImageOutputs, inputs: Iterable[Path]) -> None:
        self.outputs = outputs
        self.written: dict[str, list[Path]] = {kind: [] for kind in outputs.per_image}
        self.suggested_suffix = ".png"  # for the last image
        self._inputs = {_identify_file(path): path for path in inputs}
        self._owners: dict[Path, tuple[str, str]] = {}
        self._measurements: list[dict[str, Any]] = []
        for index, path in enumerate(outputs.shared):
            self._reserve_path(path, ("", str(index)))

    @property
    def needs_labels(self) -> bool:
        return bool(self.outputs.per_image or self.outputs.measurements)

    def validate_image(self, raster: Raster, k: int) -> None:
        """Check an image's outputs before the fit, which may end with another k."""
        self._plan_image(raster, k, min(k, _MAX_VALIDATED_MAPS))

    def _plan_image(self, raster: Raster, color_count: int, map_count: int) -> dict[str, list[Path]]:
        """The validated paths of each kind of output."""
        if self.outputs.dither:
            check_ditherable(raster, color_count)
        contents = {
            "output": (raster, color_count),
            "labels": (writing.create_label_layer(raster, color_count), color_count + 1),
            "overlay": (writing.create_layer(raster, np.zeros(3, np.uint8)), np.inf),
            "memberships": (writing.create_layer(raster, np.zeros(1, np.uint8)), writing.MAX_INDEXED_COLORS),
        }
        plan = {}
        for kind, path in self.outputs.per_image.items():
            if path.is_dir():
                path /= Path(raster.name).stem + writing.choose_suffix(
                    *contents[kind], exact=kind == "labels"
                )
            writing.validate_format(path, *contents[kind], exact=kind == "labels")
            plan[kind] = build_membership_paths(path, map_count) if kind == "memberships" else [path]
            for target in plan[kind]:
                self._reserve_path(target, (raster.name, kind))
        return plan

    def write_image(self, segmented: SegmentedImage) -> None:
        plan = self._plan_image(segmented.source, segmented.k, segmented.k)
        if "output" in plan:
            segmented.save(*plan["output"], dither=self.outputs.dither)
        if "labels" in plan:
            segmented.save_labels(*plan["labels"])
        if "overlay" in plan:
            segmented.save_overlay(*plan["overlay"])
        if "memberships" in plan:
            segmented.write_membership_maps(plan["memberships"])
        for kind, paths in plan.items():
            self.written[kind] += paths
        if not plan:
            self.suggested_suffix = writing.choose_suffix(segmented.source, segmented.k)
        if self.outputs.measurements:
            self._measurements += segmented.measure()

    def write_shared(self, model: ImageModel, summary: SegmentSummary) -> None:
        if self.outputs.measurements:
            write_csv(self.outputs.measurements, self._measurements)
        if self.outputs.palette:
            write_csv(self.outputs.palette, summary.list_palette_rows())
        if self.outputs.model:
            from cumulo.persistence.models import save

            save(model, self.outputs.model)

    def _reserve_path(self, path: Path, owner: tuple[str, str]) -> None:
        """Reject a path that is unwritable, an input, or reserved for another image or kind of output."""
        other = self._owners.get(path.resolve())
        if other is None:
            source = self._inputs.get(_identify_file(path))
            validate_output_path(path, [source] if source else [])
            self._owners[path.resolve()] = owner
        elif other != owner:
            if owner[0] and other[0] not in ("", owner[0]):
                raise InputError(f"{other[0]} and {owner[0]} would both be written as {path}. Rename one.")
            raise InputError(f"Two outputs are both named {path}. Give each its own name.")


def _identify_file(path: Path) -> tuple[int, int] | Path:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino


@contextmanager
def open_outputs(
    outputs: ImageOutputs, inputs: Iterable[Path], *, has_many_images: bool
) -> Iterator[OutputWriter]:
    """Create any output directories, and commit all files at the end. A failure removes the new ones."""
    if outputs.dither and not outputs.output:
        raise InputError("--dither changes only the recoloured image. Add -o, or omit --dither.")
    for path in filter(None, (outputs.measurements, outputs.palette)):
        check_csv_suffix(path)
    with defer_commits() as transaction:
        for path in outputs.per_image.values():
            if path == Path("-"):
                raise InputError("Images can't be written to standard output. Give a file or directory name.")
            if not path.is_dir() and (has_many_images or not path.suffix):
                if has_image_suffix(path):
                    raise InputError(f"Several images are written to a directory, but {path} names a file.")
                transaction.create_directory(path)
        yield (writer := OutputWriter(outputs, inputs))
    if outputs.memberships:
        warn_about_stale_maps(writer.written["memberships"])


def apply_model(
    model: ImageModel,
    paths: list[Path],
    writer: OutputWriter,
    on_read: Callable[[Raster], None],
    mask: Any,
    **layout: Any,
) -> SegmentSummary:
    """Segment and write one file at a time. `layout` holds the other options of `ImageModel.predict`."""
    counts, weights, inertia = PixelCounts(), np.zeros(model.k), 0.0
    mask = None if mask is None else read_mask(mask)
    for path in paths:
        segmented = model.predict(path, mask=mask, **layout)
        on_read(segmented.source)
        writer.write_image(segmented)
        counts = counts.add_raster(segmented.source)
        weights += segmented.weights
        inertia += segmented.error
        del segmented  # before the next one is read
    return model.summarize(counts, weights, inertia)
