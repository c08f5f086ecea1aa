"""Choosing k where the answer is known: three round clouds of 1,000 points each.

The points are random, so the criteria's values differ from those of any published run, but their choice of
k does not.
"""

import numpy as np

from cumulo import choose_k

random = np.random.default_rng(0)
clouds = [((-2, -2), 0.3), ((2, 2), 0.4), ((6, 6), 0.5)]
points = np.vstack([random.normal(mean, np.sqrt(variance), (1000, 2)) for mean, variance in clouds])

choice = choose_k(points, random_state=0)
print(choice.report())
print(f"\nThe elbow says k = {choice.picks['elbow']}, and the silhouette k = {choice.picks['silhouette']}.")
print("Centres:", choice.model.cluster_centers_.round(1).tolist())
