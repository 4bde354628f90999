"""Train a churn model on a table of customers.

python churn.py --train train.csv --held-out held_out.csv --out churn.pt
"""

import argparse
import copy

import numpy as np
import pandas as pd
import torch
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

LABEL = "churned"
NOT_FEATURES = ["row_id", "customer_id", LABEL]


class ChurnNet(nn.Module):
    def __init__(self, cardinalities, n_numeric, hidden=64, dropout=0.2):
        super().__init__()
        self.embeddings = nn.ModuleList(
            nn.Embedding(n + 1, min(16, n // 2 + 1), padding_idx=0) for n in cardinalities
        )
        width = n_numeric + sum(e.embedding_dim for e in self.embeddings)
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, hidden),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, 1),
        )

    def forward(self, categorical, numeric):
        embedded = [emb(categorical[:, i]) for i, emb in enumerate(self.embeddings)]
        return self.mlp(torch.cat([*embedded, numeric], dim=1)).squeeze(1)


def fit_preprocessor(frame):
    features = frame.drop(columns=NOT_FEATURES)
    numeric = features.select_dtypes("number").columns.tolist()
    categorical = [c for c in features.columns if c not in numeric]
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1
    )
    scaler = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    steps = [("cat", encoder, categorical), ("num", scaler, numeric)]
    return ColumnTransformer(steps).fit(features)


def encode(preprocessor, frame):
    values = preprocessor.transform(frame)
    columns = preprocessor.output_indices_
    # Shift by one, so that unknown and missing categories land on the padding row.
    categorical = torch.tensor(values[:, columns["cat"]] + 1, dtype=torch.long)
    numeric = torch.tensor(values[:, columns["num"]], dtype=torch.float32)
    return categorical, numeric


def labels(frame):
    return torch.tensor((frame[LABEL] == "yes").to_numpy(), dtype=torch.float32)


def train(frame, epochs=50, lr=3e-3, batch_size=64, patience=8, seed=0):
    torch.manual_seed(seed)
    preprocessor = fit_preprocessor(frame)
    categorical, numeric = encode(preprocessor, frame)
    y = labels(frame)

    splitter = GroupShuffleSplit(n_splits=1, test_size=0.2, random_state=seed)
    fit, val = next(splitter.split(frame, groups=frame["customer_id"]))
    loader = DataLoader(
        TensorDataset(categorical[fit], numeric[fit], y[fit]),
        batch_size=min(batch_size, len(fit)),
        shuffle=True,
        drop_last=True,
    )

    categories = getattr(preprocessor.named_transformers_["cat"], "categories_", [])
    config = {"cardinalities": [len(c) for c in categories], "n_numeric": numeric.shape[1]}
    model = ChurnNet(**config)
    criterion = nn.BCEWithLogitsLoss(pos_weight=(1 - y[fit]).sum() / y[fit].sum())
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=1e-2)

    best_loss, best_epoch, best_state = np.inf, 0, None
    for epoch in range(epochs):
        model.train()
        for cat_batch, num_batch, target in loader:
            optimizer.zero_grad()
            criterion(model(cat_batch, num_batch), target).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            val_loss = criterion(model(categorical[val], numeric[val]), y[val]).item()
        print(f"epoch {epoch + 1}: val loss {val_loss:.4f}")
        if val_loss < best_loss:
            best_loss, best_epoch = val_loss, epoch
            best_state = copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= patience:
            break

    model.load_state_dict(best_state)
    return model, preprocessor, config


@torch.no_grad()
def predict(model, preprocessor, frame):
    model.eval()
    return torch.sigmoid(model(*encode(preprocessor, frame))).numpy()


def load(path):
    saved = torch.load(path, weights_only=False)  # holds the pickled preprocessor
    model = ChurnNet(**saved["config"])
    model.load_state_dict(saved["state_dict"])
    return model.eval(), saved["preprocessor"]


def main():
    parser = argparse.ArgumentParser(description="Train a churn model.")
    parser.add_argument("--train", required=True, help="training CSV")
    parser.add_argument("--held-out", required=True, help="evaluation CSV")
    parser.add_argument("--out", default="churn.pt")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--patience", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    model, preprocessor, config = train(
        pd.read_csv(args.train), args.epochs, args.lr, args.batch_size, args.patience, args.seed
    )
    saved = {"preprocessor": preprocessor, "config": config, "state_dict": model.state_dict()}
    torch.save(saved, args.out)

    held_out = pd.read_csv(args.held_out)
    y = labels(held_out).numpy()
    scores = predict(model, preprocessor, held_out)
    print(f"held-out recall: {recall_score(y, scores > 0.5):.3f}")
    print(f"held-out AUC: {roc_auc_score(y, scores):.3f}")


if __name__ == "__main__":
    main()
