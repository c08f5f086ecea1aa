"""The report on segmented images."""

import math
import re

from cumulo.core.formatting import format_count
from cumulo.images.summary import SegmentSummary
from cumulo.reports.model_selection import describe_structure
from cumulo.reports.text import ReportElement, TextTable, format_number, format_numbers, format_percent

# The palette table omits the channel values above this many channels.
_MAX_CHANNELS = 24


def build_segmentation_report(summary: SegmentSummary) -> list[ReportElement]:
    findings = [
        describe_structure(summary.structure) if summary.structure else "",
        f"Chose k = {len(summary.palette)}. {summary.choice.segment_reason}" if summary.choice else "",
    ]
    return [
        _describe_pixels(summary),
        *(re.sub(r"\brow(?=s?\b)", "pixel", finding) for finding in findings),
        _build_palette_table(summary),
        f"Sum of squared errors: {format_number(summary.inertia)}",
    ]


def _describe_pixels(summary: SegmentSummary) -> str:
    counts, function, k = summary.counts, summary.membership_function, len(summary.palette)
    size = f"{counts.pixel_count:,} pixels"
    if counts.shape:
        *stack_shape, height, width = counts.shape
        planes = f"{format_count(math.prod(stack_shape), 'plane')} of " if stack_shape else ""
        size = f"{planes}{width:,} x {height:,} pixels"
    if counts.image_count > 1:
        size = f"{counts.image_count:,} images {'of' if counts.shape else 'with a total of'} {size}"
    kind = ""
    if function:
        kind = (
            f"m = {function.m:.3g}"
            if function.temperature is None
            else f"temperature = {function.temperature:.4g}"
        )
        kind = f"fuzzy ({kind}) "
    sentences = [f"{size} in {format_count(k, f'{kind}segment')}."]
    if counts.excluded_count:
        sentences.append(f"Transparent, masked or no-data pixels left out: {counts.excluded_count:,}.")
    if summary.converged is False:
        sentences.append("The fit stopped at its iteration limit, before it converged.")
    return " ".join(sentences)


def _build_palette_table(summary: SegmentSummary) -> TextTable:
    columns = {"Segment": [str(number) for number in range(1, len(summary.palette) + 1)]}
    if any(summary.hex_colors):
        columns["Colour"] = summary.hex_colors
    note = f"--palette writes the values of the {len(summary.channels):,} channels."
    if len(summary.channels) <= _MAX_CHANNELS:
        note = ""
        for name, values in zip(summary.channels, summary.palette.T, strict=True):
            columns[name.replace("_", " ").capitalize()] = format_numbers(values, 4, by_spread=True)
    columns["Share"] = [format_percent(fraction) for fraction in summary.fractions]
    if summary.structure:
        columns["Stability"] = [f"{value:.2f}" for value in summary.structure.stability]
    return TextTable("Palette", list(columns), list(zip(*columns.values(), strict=True)), note)
