"""Gradient-boosted trees for churn.

python trees.py --train train.csv --held-out held_out.csv --out trees.joblib
"""

import argparse

import joblib
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import classification_report, roc_auc_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

LABEL = "churned"
ID_COLUMNS = ["row_id", "customer_id"]


def read_table(path):
    frame = pd.read_csv(path)
    return frame.drop(columns=[*ID_COLUMNS, LABEL]), frame[LABEL]


def train(features, labels, max_iter=100, learning_rate=0.1, seed=0):
    categorical = features.select_dtypes(exclude="number").columns.tolist()
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer([("one_hot", one_hot, categorical)], remainder="passthrough")
    booster = HistGradientBoostingClassifier(
        max_iter=max_iter, learning_rate=learning_rate, random_state=seed
    )
    return Pipeline([("columns", columns), ("booster", booster)]).fit(features, labels)


def main():
    parser = argparse.ArgumentParser(description="Train gradient-boosted trees for churn.")
    parser.add_argument("--train", required=True, help="training CSV")
    parser.add_argument("--held-out", required=True, help="evaluation CSV")
    parser.add_argument("--out", default="trees.joblib")
    parser.add_argument("--max-iter", type=int, default=100)
    parser.add_argument("--learning-rate", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    features, labels = read_table(args.train)
    pipeline = train(features, labels, args.max_iter, args.learning_rate, args.seed)
    joblib.dump(pipeline, args.out)

    features, labels = read_table(args.held_out)
    print(classification_report(labels, pipeline.predict(features), digits=3))
    print(f"held-out AUC: {roc_auc_score(labels, pipeline.predict_proba(features)[:, 1]):.3f}")


if __name__ == "__main__":
    main()
