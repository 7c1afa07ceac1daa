from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score

import nearmem

X, y = load_breast_cancer(return_X_y=True)
model = nearmem.LinearClassifier(algo="admm", dpus=4, epochs=2).fit(X, y)
print(model.run_.time_s, model.run_.verified, cross_val_score(model, X, y, cv=2))

model.save("cancer.npz")
print(nearmem.LinearClassifier.load("cancer.npz").predict(X[:5]))
