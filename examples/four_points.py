"""K-means on four points, step by step, small enough to check by hand.

The same from the shell: `cumulo animate examples/data/four_points.csv --start-partition start --scale none`.

The error of an iteration is measured after its assignment. A text that measures it before the points move
has 4.4733 for the first one: the error of the starting partition, in which the last three are together.
"""

from cumulo import Partition, history

points = [[1, 3], [1.5, 3.2], [1.3, 2.8], [3, 1]]
# The first point starts alone, and the other three together.
print(history(points, 2, init=Partition([0, 1, 1, 1])).report())
