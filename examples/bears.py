"""Minitab's k-means example: `python examples/bears.py BEARS.csv`.

The data belongs to Minitab and isn't included. Save its sample worksheet of bears as CSV or Excel.

The sizes, sums of squares and distances equal the published ones. That needs Minitab's scaling, a standard
deviation with divisor n - 1: after scikit-learn's `StandardScaler`, the sums of squares are 143 / 142
times as large.
"""

import sys

from cumulo import cluster_table

if len(sys.argv) != 2:
    sys.exit(__doc__)

# A small, a medium and a large bear start the clusters.
print(cluster_table(sys.argv[1], columns="Head.L:Weight", scale="standard", start_rows=[2, 78, 15]))
