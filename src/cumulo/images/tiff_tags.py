"""Calibration and georeferencing in TIFF files: GeoTIFF, ImageJ, OME-TIFF and plain resolution tags.

Only the tags listed here carry over to outputs, so EXIF, GPS and XMP data never do.
"""

import math
import re
from typing import Any

import numpy as np
import tifffile
from tifffile import DATATYPE, RESUNIT

from cumulo.images.pillow_formats import calibrate_from_dpi
from cumulo.images.raster import Calibration, Metadata, Raster

_PIXEL_SCALE, _TRANSFORMATION, _GDAL_METADATA, _GDAL_NO_DATA = 33550, 34264, 42112, 42113
# With the tie points, the three tags of the coordinate system, and rational polynomial coefficients.
_GEO_TAGS = (_PIXEL_SCALE, _TRANSFORMATION, 33922, 34735, 34736, 34737, 50844)
# GDAL's other items hold statistics, which an output makes stale, and the EXIF data of converted photographs.
_GDAL_BAND_ITEM = re.compile(r'<Item [^>]*role="(?:scale|offset|unittype|description)"[^>]*>[^<]*</Item>')
# ImageJ's calibration function, its coefficients and its unit.
_IMAGEJ_VALUE_KEY = re.compile(r"cf|c\d|vunit")
_GEOGRAPHIC_MODEL = 2
_EPSG_UNITS = {9001: "m", 9002: "ft", 9003: "US ft"}
_IMAGEJ_KEYS = (
    "unit",
    "yunit",
    "zunit",
    "spacing",
    "finterval",
    "tunit",
    "fps",
    "xorigin",
    "yorigin",
    "zorigin",
)
_OME_KEYS = [
    key + suffix
    for key in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement")
    for suffix in ("", "Unit")
]
# The lengths of a resolution unit in inches.
_INCHES = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 1 / 2.54, RESUNIT.MILLIMETER: 1 / 25.4}
_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "um": 1e-6, "micron": 1e-6, "nm": 1e-9}


def read_metadata(file: tifffile.TiffFile, page: Any, stack_axes: str, dtype: np.dtype) -> Metadata:
    x_resolution, y_resolution = page.resolution
    orientation = page.tags.valueof("Orientation")
    if orientation in (5, 6, 7, 8) and not page.is_geotiff:
        x_resolution, y_resolution = y_resolution, x_resolution
    geo_tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
    options: dict[str, Any] = {"extratags": [(t.code, t.dtype, t.count, t.value, True) for t in geo_tags]}
    if has_resolution := 0 < min(x_resolution, y_resolution) < math.inf:
        options |= {"resolution": (x_resolution, y_resolution), "resolutionunit": page.resolutionunit}
    # A camera's resolution tag is unrelated to the size of the scene.
    inches = math.inf if "ExifTag" in page.tags else _INCHES.get(page.resolutionunit, math.inf)
    calibration = calibrate_from_dpi(y_resolution / inches, x_resolution / inches)

    has_depth = stack_axes[-1:] not in ("", "T")
    if _PIXEL_SCALE in page.tags or _TRANSFORMATION in page.tags:
        calibration = _read_geo_calibration(page)
    elif file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata or "")["OME"].get("Image", {})
        attributes = (images[0] if isinstance(images, list) else images).get("Pixels", {})
        fields = {key: attributes[key] for key in _OME_KEYS if key in attributes}
        options |= {"ome": True, "metadata": fields}
        keys = [f"PhysicalSize{axis}" for axis in "ZYX"[not has_depth :]]
        sizes = [(fields[key], fields.get(f"{key}Unit", "µm")) for key in keys if key in fields]
        calibration = _unify_units(sizes) if len(sizes) > 1 else calibration
    elif attributes := file.imagej_metadata:
        fields = {key: attributes[key] for key in _IMAGEJ_KEYS if key in attributes}
        options |= {"imagej": True, "metadata": fields}
        if has_resolution and (unit := fields.get("unit")):
            depth = [(fields.get("spacing", 1), fields.get("zunit", unit))] * has_depth
            sizes = [*depth, (1 / y_resolution, fields.get("yunit", unit)), (1 / x_resolution, unit)]
            calibration = _unify_units(sizes)
    return Metadata(
        page.iccprofile,
        calibration,
        _read_no_data(page, dtype),
        stack_axes,
        tiff_options=options,
        gdal_band_items=tuple(_GDAL_BAND_ITEM.findall(str(page.tags.valueof(_GDAL_METADATA)))),
        imagej_value_fields={
            key: value
            for key, value in (file.imagej_metadata or {}).items()
            if _IMAGEJ_VALUE_KEY.fullmatch(key)
        },
    )


def _read_no_data(page: Any, dtype: np.dtype) -> float | None:
    """GDAL's no-data value, or None where there is none or `dtype` can't represent it."""
    text = page.tags.valueof(_GDAL_NO_DATA, "").replace(",", ".").strip()
    if not text or dtype.kind == "b":
        return None
    value = int(text) if text.lstrip("-").isdecimal() else float(text)
    if dtype.kind == "f":
        # The lowest float32 is often written with too few digits, such as -3.40282e+38.
        limit = float(np.finfo(dtype).max)
        return math.copysign(limit, value) if math.isclose(abs(value), limit, rel_tol=1e-5) else value
    return int(value) if value % 1 == 0 and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None


def _read_geo_calibration(page: Any) -> Calibration:
    if _PIXEL_SCALE in page.tags:
        width, height = np.abs(page.tags[_PIXEL_SCALE].value[:2])
    else:
        # The height is measured perpendicular to the rows, so that width * height is a sheared pixel's area.
        matrix = np.reshape(page.tags[_TRANSFORMATION].value, (4, 4))[:2, :2]
        width = np.linalg.norm(matrix[:, 0])
        height = abs(np.linalg.det(matrix)) / width
    keys = page.geotiff_tags or {}
    unit = _EPSG_UNITS.get(keys.get("ProjLinearUnitsGeoKey", 0), "map unit")
    is_geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC_MODEL
    return Calibration((float(height), float(width)), "degree" if is_geographic else unit)


def _unify_units(sizes: list[tuple[Any, Any]]) -> Calibration:
    """Express (size, unit) pairs in the last pair's unit. A depth in an inconvertible unit is omitted."""
    # ImageJ writes the micro sign as an escape sequence.
    pairs = [(abs(float(size)), str(unit).replace("\\u00B5", "µ")) for size, unit in sizes]
    unit = pairs[-1][1]
    factors = {other: metres / _METRES[unit] for other, metres in _METRES.items() if unit in _METRES}
    spacing = [size * (factors | {unit: 1}).get(other, math.nan) for size, other in pairs]
    for candidate in (spacing, spacing[-2:]):
        if all(0 < size < math.inf for size in candidate):
            return Calibration(tuple(candidate), unit)
    return Calibration()


def build_writer_options(raster: Raster) -> dict[str, Any]:
    """Options for `tifffile.imwrite`. The axes in `metadata` are those before height and width."""
    metadata = raster.metadata
    options = dict(metadata.tiff_options)
    if not options and metadata.calibration.unit == "mm":
        y_spacing, x_spacing = metadata.calibration.spacing
        options = {"resolution": (25.4 / x_spacing, 25.4 / y_spacing), "resolutionunit": "inch"}
    texts = {} if metadata.no_data is None else {_GDAL_NO_DATA: repr(metadata.no_data)}
    if metadata.gdal_band_items:
        texts[_GDAL_METADATA] = f"<GDALMetadata>{''.join(metadata.gdal_band_items)}</GDALMetadata>"
    text_tags = [(code, DATATYPE.ASCII, 0, text.encode(), True) for code, text in texts.items()]
    options["extratags"] = [*options.get("extratags", ()), *text_tags]
    stack_ndim = len(raster.shape) - 2
    axes = metadata.stack_axes or ("Z" if stack_ndim == 1 else "Q" * stack_ndim)
    if stack_ndim > 2:
        options |= {"imagej": False, "ome": False}
    elif options.get("imagej") or options.get("ome"):
        axes = axes if set(axes) <= set("TZ") else "TZ"[2 - stack_ndim :]
    # ImageJ's format has no compression.
    compression = None if options.get("imagej") else "zlib"
    fields = {**options.get("metadata", {}), **metadata.imagej_value_fields, "axes": axes}
    return options | {"compression": compression, "metadata": fields}
