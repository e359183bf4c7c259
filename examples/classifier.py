"""The robust linear classifier in a scikit-learn pipeline, beside logistic regression.

The Wisconsin breast cancer data come with scikit-learn: pip install "ccopt[cases]".
"""

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ccopt.models.classifier import RobustClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

robust = RobustClassifier(radius=0.02)
for classifier in (robust, LogisticRegression()):
    pipeline = make_pipeline(StandardScaler(), classifier).fit(X_train, y_train)
    print(f"{classifier}: {1 - pipeline.score(X_test, y_test):.1%} of test cases wrong")

print(f"Worst-case error within radius {robust.radius_}: {robust.worst_case_risk_:.1%}")
