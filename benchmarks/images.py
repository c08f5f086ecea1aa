"""Images, against OpenCV, scikit-learn, pngquant and Pillow. Name sections to run only those.

- fit: from 4-megapixel photographs in memory to a palette and a label for every pixel, each library from its
  own k-means++ start. The peers get float32 rows, converted before timing. OpenCV has no default stopping
  rule, so it gets its tutorial's, 10 iterations or a move of under 1 level, which favours its time over its
  error. At k = 256 the peers take minutes, so that runs only with `--full`.
- predict: labelling the three photographs, joined into one image of 12.3 megapixels, with a known palette.
  A model memoises labels, so it is timed both new and with the colours seen before, as in a video.
  scikit-learn gets the pixels as they are, and as float32 rows that were converted before timing.
- quantize: from a PNG file to an undithered indexed one. Errors are measured on the written files.
- memory: the peak resident memory of `cumulo segment` on a directory, and on one stack. Linux only.
- smooth: a ball in normal noise whose standard deviation is half its contrast.
"""

import dataclasses
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from benchmarks import harness
from benchmarks.harness import format_seconds, measure_time, print_header, print_row
from cumulo import segment_image

FRAME_SIDE = 512
# Prints the peak resident memory in kB. `ru_maxrss` would include the parent's from before the `exec`.
MEASURED_COMMAND = """
import atexit, pathlib
from cumulo.cli.main import run
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
run()
"""


def load_photographs() -> dict[str, np.ndarray]:
    paths = sorted((harness.get_data_directory() / "speed").glob("photo_*.jpg"))
    return {path.stem.removeprefix("photo_"): np.asarray(Image.open(path).convert("RGB")) for path in paths}


def fit_opencv(rows: np.ndarray, k: int) -> np.ndarray:
    import cv2

    cv2.setRNGSeed(1)
    criteria = (cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_MAX_ITER, 10, 1.0)
    return cv2.kmeans(rows, k, None, criteria, 1, cv2.KMEANS_PP_CENTERS)[2]


def fit_scikit_learn(rows: np.ndarray, k: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    return KMeans(k, random_state=0).fit(rows).cluster_centers_


def compare_fits() -> None:
    peers = (fit_opencv, fit_scikit_learn)
    names = ("Cumulo", "OpenCV", "scikit-learn", "speed-up", "error / OpenCV's", "error / scikit-learn's")
    print_header("photograph", "k", *names)
    for name, pixels in load_photographs().items():
        rows = pixels.reshape(-1, 3).astype(np.float32)
        segment_image(pixels, 16)
        for peer in peers:
            peer(rows[::1000].copy(), 2)
        for k in (4, 16, 256) if "--full" in sys.argv else (4, 16):
            seconds, result = measure_time(partial(segment_image, pixels, k))
            times, centers = zip(*(measure_time(partial(peer, rows, k)) for peer in peers), strict=True)
            inertia, *inertias = (harness.compute_true_inertia(rows, c) for c in (result.palette, *centers))
            ratios = (f"{inertia / peer_inertia:.4f}" for peer_inertia in inertias)
            print_row(
                name, k, *map(format_seconds, (seconds, *times)), f"{min(times) / seconds:.1f}x", *ratios
            )


def compare_predictions() -> None:
    from sklearn.cluster import KMeans

    image = np.concatenate(list(load_photographs().values()))
    rows = image.reshape(-1, 3)
    floats = rows.astype(np.float32)
    peers = ("scikit-learn, uint8", "speed-up", "scikit-learn, float32", "speed-up")
    print_header("k", "Cumulo, first image", "colours seen before", *peers)
    for k in (4, 8, 16, 64, 256):
        model = segment_image(image[::8, ::8], k).model
        model.predict(image)
        first_seconds, predicted = measure_time(partial(predict_with_copy, model, image), 0.3)
        later_seconds, _ = measure_time(partial(model.predict, image), 0.3)
        cells = []
        for peer_rows, dtype in ((rows, np.float64), (floats, np.float32)):
            centers = model.palette.astype(dtype)
            peer = KMeans(k, init=centers, n_init=1).fit(centers)
            seconds, labels = measure_time(partial(peer.predict, peer_rows))
            assert np.mean(labels != predicted.labels.ravel()) < 1e-3
            cells += [
                format_seconds(seconds),
                f"{seconds / first_seconds:.1f}x, {seconds / later_seconds:.1f}x",
            ]
        print_row(k, format_seconds(first_seconds), format_seconds(later_seconds), *cells)


def predict_with_copy(model: Any, image: np.ndarray) -> Any:
    """A copy has not memoised any colour."""
    return dataclasses.replace(model).predict(image)


def quantize_with_cumulo(source: Path, target: Path, k: int) -> None:
    segment_image(source, k).save(target)


def quantize_with_pngquant(source: Path, target: Path, k: int) -> None:
    subprocess.run(["pngquant", "--nofs", "--force", "--output", target, str(k), source], check=True)


def quantize_with_pillow(source: Path, target: Path, k: int) -> None:
    Image.open(source).quantize(k, dither=Image.Dither.NONE).save(target)


def compare_quantizers() -> None:
    if not shutil.which("pngquant"):
        sys.exit("The quantize section needs pngquant, such as Debian's package.")
    ratios = ("error / pngquant's", "error / Pillow's", "size / pngquant's")
    print_header("photograph", "k", *ratios, "Cumulo", "pngquant", "Pillow")
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "source.png"), Path(directory, "target.png")
        for name, pixels in load_photographs().items():
            Image.fromarray(pixels).save(source, compress_level=1)
            segment_image(pixels[::4, ::4], 256)
            for k in (16, 256):
                times, errors, sizes = [], [], []
                for quantize in (quantize_with_cumulo, quantize_with_pngquant, quantize_with_pillow):
                    times.append(measure_time(partial(quantize, source, target, k), 0)[0])
                    errors.append(
                        np.square(np.asarray(Image.open(target).convert("RGB"), np.int32) - pixels).sum()
                    )
                    sizes.append(target.stat().st_size)
                values = (errors[0] / errors[1], errors[0] / errors[2], sizes[0] / sizes[1])
                print_row(name, k, *(f"{value:.3f}" for value in values), *map(format_seconds, times))


def write_frames(directory: Path, kind: str, frame_count: int) -> None:
    """Random crops of the photographs. Noise in 16 bits makes nearly every pixel a distinct colour."""
    rng, photographs = np.random.default_rng(0), list(load_photographs().values())
    directory.mkdir()
    for index in range(frame_count):
        photograph = photographs[index % len(photographs)]
        y, x = rng.integers(np.array(photograph.shape[:2]) - FRAME_SIDE)
        frame = photograph[y : y + FRAME_SIDE, x : x + FRAME_SIDE]
        if kind == "16-bit RGB":
            frame = frame * np.uint16(256) + rng.integers(0, 256, frame.shape, np.uint16)
        if kind == "8-bit RGB, one stack":
            tifffile.imwrite(directory / "stack.tif", frame, append=True, metadata=None)
        else:
            tifffile.imwrite(directory / f"{index}.tif", frame)


def measure_command(directory: Path) -> tuple[float, float]:
    """Peak megabytes, and seconds."""
    start = time.perf_counter()
    arguments = ["segment", directory, "-k", "8", "--labels", f"{directory}-labels"]
    output = subprocess.run(
        [sys.executable, "-c", MEASURED_COMMAND, *arguments], check=True, capture_output=True
    )
    return int(output.stdout.split()[-1]) / 1024, time.perf_counter() - start


def compare_peak_memory() -> None:
    print_header(f"{FRAME_SIDE} x {FRAME_SIDE} frames, k = 8", "10 frames", "100 frames", "memory ratio")
    for kind in ("8-bit RGB", "16-bit RGB", "8-bit RGB, one stack"):
        with tempfile.TemporaryDirectory() as root:
            for frame_count in (10, 100):
                write_frames(Path(root, str(frame_count)), kind, frame_count)
            # The first run may compile kernels, which takes memory.
            _, small, large = (measure_command(Path(root, name)) for name in ("10", "10", "100"))
        cells = (f"{megabytes:.0f} MB, {format_seconds(seconds)}" for megabytes, seconds in (small, large))
        print_row(kind, *cells, f"{large[0] / small[0]:.2f}")


def measure_smoothing() -> None:
    print_header("volume", "ball's radius", "wrong voxels", "smoothed", "time")
    for side, radius in ((32, 10), (64, 20), (128, 16), (128, 48)):
        ball = np.square(np.indices((side,) * 3) - (side - 1) / 2).sum(0) < radius**2
        noisy = (ball + np.random.default_rng(0).normal(0, 0.5, ball.shape)).astype(np.float32)
        plain = segment_image(noisy, 2, channel_axis=None)
        seconds, smoothed = measure_time(partial(segment_image, noisy, 2, channel_axis=None, smooth=True))
        rates = (f"{np.mean(result.labels != ball):.3%}" for result in (plain, smoothed))
        print_row(f"{side}^3", radius, *rates, format_seconds(seconds))


SECTIONS = {
    "fit": compare_fits,
    "predict": compare_predictions,
    "quantize": compare_quantizers,
    "memory": compare_peak_memory,
    "smooth": measure_smoothing,
}

if __name__ == "__main__":
    for section in [name for name in sys.argv[1:] if name != "--full"] or SECTIONS:
        SECTIONS[section]()
