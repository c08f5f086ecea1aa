"""The colour of each cluster, in plots and in label images."""

# Okabe and Ito's colour-blind-safe set, with three dark tones from Paul Tol's "muted" set. No larger set is
# safe, so the second ten, the same hues at another lightness, get another marker in plots.
PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9",
    "#d55e00", "#332288", "#f0e442", "#882255", "#117733",
    "#99c7e0", "#8a5f00", "#8cd4c0", "#7a4964", "#2b5a75",
    "#eeb78c", "#a39cc9", "#999933", "#d9a6bf", "#0a471f",
)  # fmt: skip
