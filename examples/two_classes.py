"""The smallest discriminant analysis: two classes, measured on one variable."""

from cumulo import DiscriminantAnalysis

x = [[2], [2.01], [1.99], [3], [2.99], [3.01]]
model = DiscriminantAnalysis().fit(x, ["w1", "w1", "w1", "w2", "w2", "w2"])
# With a class's mean m and the pooled variance v, its function is -m² / 2v + (m / v) x.
print(model.report())

print("\nThe pooled variance has divisor rows - classes = 4, as in Minitab. A text that divides by the 6")
print("rows gets functions 1.5 times as large, and the same boundary.")
