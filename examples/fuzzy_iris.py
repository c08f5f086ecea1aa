"""Fuzzy k-means on Fisher's irises: which flowers lie between two clusters?

The objective, 60.50571, is that of R's `e1071::cmeans` summed over the rows. Papers that give 60.576 use
the UCI copy of the data, in which rows 35 and 38 differ from Fisher's.
"""

from sklearn.datasets import load_iris

from cumulo import FuzzyKMeans

iris = load_iris()
model = FuzzyKMeans(3, m=2, random_state=0).fit(iris.data)
memberships = model.predict_proba(iris.data)

print(f"Objective {model.objective_:.5f}")
print(f"Partition coefficient {model.partition_coefficient_:.4f}")
print("The five flowers that belong least clearly to one cluster:")
for row in memberships.max(axis=1).argsort()[:5]:
    print(f"  row {row + 1:3}, {iris.target_names[iris.target[row]]:10} {memberships[row].round(2)}")
