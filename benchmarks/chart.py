"""Draw the README's chart from the same-start table in docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def read_speed_ups() -> list[tuple[float, str]]:
    """Of the cases in which the fastest peer takes 1 ms or more."""
    section = (DOCS / "benchmarks.md").read_text("utf-8").split("## The same start")[1].split("\n#")[0]
    names, _, *lines = (
        line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")
    )
    return sorted(
        (
            float(case["speed-up"].rstrip("x")),
            f"{case['data'].split(',')[0]}, {case['rows x columns']}, k = {case['k']}",
        )
        for case in (dict(zip(names, cells, strict=True)) for cells in lines)
        if not case["its time"].startswith("0.")
    )


def main() -> None:
    ratios, names = zip(*read_speed_ups(), strict=True)
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlim=(1, 1.5 * max(ratios)), ymargin=0.02)
    bars = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color="#0072b2")
    ax.bar_label(bars, [f"{ratio:g}x" for ratio in ratios], padding=3)
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick < ax.get_xlim()[1]]
    ax.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    ax.tick_params(which="both", length=0)
    ax.set_xlabel("speed-up of a whole fit from the same start, on 2 Zen 3 cores (log scale)")
    ax.set_axisbelow(True)
    ax.grid(axis="x", color="0.9")
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Cumulo against the fastest of scikit-learn, scikit-learn-intelex and faiss")
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
