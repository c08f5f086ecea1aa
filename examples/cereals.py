"""The start matters: Minitab's clusters of twelve cereals, and the better ones that a search finds.

The published clusters, in the column `clase`, have an error of 97.8333, and Cumulo's default fit has 37.
Minitab starts from the first rows and stops at the nearest local optimum. From that start, Cumulo agrees.
"""

from pathlib import Path

from cumulo import cluster_table

CEREALS = Path(__file__).parent / "data" / "cereals.csv"
OPTIONS = {"exclude": "clase", "scale": "none"}

results = {
    "From the first six rows": cluster_table(CEREALS, start_rows=range(1, 7), **OPTIONS),
    "With the default search": cluster_table(CEREALS, 6, **OPTIONS),
}
for title, result in results.items():
    print(f"{title}: error {result.sse:.4f}")
    for (cluster,), members in result.frame.sort("cluster").group_by("cluster", maintain_order=True):
        print(f"  {cluster}:", ", ".join(members["Cereal"]))
    print(
        "The same as Minitab's:",
        result.frame["cluster"].cast(str).equals(result.frame["clase"].cast(str)),
        "\n",
    )

print("The least error found for each k")
for k in range(2, 8):
    print(f"  k = {k}: {cluster_table(CEREALS, k, **OPTIONS).sse:.4f}")
