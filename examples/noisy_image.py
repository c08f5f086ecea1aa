"""How noise affects hard, fuzzy and smoothed segmentation, and a discriminant function on colour.

Run `python examples/noisy_image.py`, with a file name after it to draw the segmentations too.

Published error rates for this image differ in the last digit, because the noise is random. At sigma 5, the
usual figure after smoothing is 0.8%, from a 3 x 3 mean, which blurs the square's edges. `smooth=True`
preserves edges, and gets fewer pixels wrong.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from cumulo import DiscriminantAnalysis, segment_image

# A square of grey 20 on grey 10.
TRUTH = np.pad(np.ones((78, 78), int), 25)
METHODS = {"hard": {}, "fuzzy": {"fuzzy": True}, "smoothed": {"smooth": True}}


def make_noisy_square(sigma: float, seed: int, channels: int = 1) -> np.ndarray:
    noise = np.random.default_rng(seed).normal(0, sigma, (*TRUTH.shape, channels))
    return 10 + 10 * TRUTH[..., None] + noise


def print_error_rates() -> None:
    print("Pixels in the wrong segment, mean of five seeds\n")
    print("sigma" + "".join(f"{name:>10}" for name in METHODS))
    for sigma in (0.5, 1, 2, 3, 5, 7, 10):
        images = [make_noisy_square(sigma, seed) for seed in range(5)]
        error_rates = [
            np.mean([segment_image(image, 2, **options).labels != TRUTH for image in images])
            for options in METHODS.values()
        ]
        print(f"{sigma:5}" + "".join(f"{rate:10.2%}" for rate in error_rates))


def print_discriminant_function(sigma: float = 5) -> None:
    """Learn the segments of one colour image from single pixels, and apply the rule to another."""
    first, second = (make_noisy_square(sigma, seed, channels=3) for seed in (0, 1))
    labels = segment_image(first, 2, smooth=True).labels
    model = DiscriminantAnalysis(priors="proportional").fit(first.reshape(-1, 3), labels.ravel())
    (boundary,) = model.boundaries()
    red, green, blue = boundary.linear
    print(f"\nIn colour, at sigma {sigma}, the discriminant function puts a pixel in the background where")
    print(f"    {boundary.constant:.3f} {red:+.3f} red {green:+.3f} green {blue:+.3f} blue > 0.")
    print(
        f"On a new image it gets {model.score(second.reshape(-1, 3), TRUTH.ravel()):.2%} of the pixels right."
    )


def draw_segmentations(path: str, sigmas: tuple[float, ...] = (2, 5)) -> None:
    figure = Figure(figsize=(9, 2.5 * len(sigmas)), layout="constrained")
    for row, sigma in zip(figure.subplots(len(sigmas), 1 + len(METHODS)), sigmas, strict=True):
        image = make_noisy_square(sigma, 0)
        row[0].imshow(image, cmap="gray", vmin=0, vmax=30, interpolation="nearest")
        row[0].set_title(f"noise of sigma {sigma}", fontsize=11)
        for axes, (name, options) in zip(row[1:], METHODS.items(), strict=True):
            result = segment_image(image, 2, **options)
            shown = result.labels if result.memberships is None else result.memberships[..., 1]
            axes.imshow(shown, cmap="gray", vmin=-0.15, vmax=1.15, interpolation="nearest")
            axes.set_title(f"{name}: {np.mean(result.labels != TRUTH):.1%} wrong", fontsize=11)
        for axes in row:
            axes.set_axis_off()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    print_error_rates()
    print_discriminant_function()
    if len(sys.argv) > 1:
        draw_segmentations(sys.argv[1])
