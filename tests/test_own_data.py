import numpy as np
import pytest
import torch
from helpers import three_commands
from torch.utils.data import Dataset, TensorDataset

from vestige.core.errors import InputError
from vestige.datamodules import Arrays, InMemory, TorchDataset

X = np.random.default_rng(0).normal(size=(120, 5))
Y = np.arange(120) % 3


class Mine(Dataset):
    def __init__(self, start=0, jitter=0.0):
        self.start, self.jitter = start, jitter

    def __len__(self):
        return 60

    def __getitem__(self, at):
        row = self.start + at
        return torch.tensor(X[row]) + self.jitter * torch.rand(5), Y[row], f"{row:03}", row // 4


def test_arrays_through_the_commands(tmp_path):
    names = np.array(["ant", "bee", "cat"])[Y]
    np.savez(
        tmp_path / "a.npz", X_train=X[:60], y_train=names[:60], X_test=X[60:], y_test=names[60:]
    )
    data = Arrays(path=tmp_path / "a.npz")
    assert data.records.x == pytest.approx(X, abs=1e-6)
    assert data.rows.test.tolist() == list(range(60, 120))
    three_commands(
        tmp_path, "--data Arrays --data.path", data.path, request="--forget.classes [bee]"
    )


def test_a_dataset_by_import_path_through_the_commands(tmp_path):
    options = f"--data TorchDataset --data.train {__name__}.Mine --data.test {__name__}.Mine"
    three_commands(tmp_path, options, "--data.test_args.start 60")
    records = TorchDataset(train=Mine(), test=Mine(60)).records
    assert (records.ids[7], records.groups[7]) == ("007", "1")


def test_every_route_gives_the_same_records(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=np.eye(3)[Y])
    routes = [
        Arrays(path=tmp_path / "a.npz"),
        InMemory(torch.tensor(X), Y.tolist()),
        TorchDataset(train=TensorDataset(torch.tensor(X), torch.tensor(Y))),
    ]
    assert len({data.records.fingerprint for data in routes}) == 1


def test_a_dataset_with_named_files_is_cached(tmp_path, monkeypatch):
    options = {"train": f"{__name__}.Mine", "files": (str(tmp_path),)}
    first = TorchDataset(**options).records
    monkeypatch.setattr(Mine, "__getitem__", None)
    assert TorchDataset(**options).records.fingerprint == first.fingerprint


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X.astype(object), "y": Y}, "pickled objects"),
        ({"x": X, "y": Y[1:]}, "one row per label"),
        ({"x": np.where(X[9, 2] == X, np.nan, X), "y": Y}, "Row 9 .* not finite"),
        ({"x": X, "y": Y + 0.5}, "is no class"),
        ({"x": X, "y": Y, "ids": np.arange(120) // 119}, "repeat: '0'"),
        ({"data": X, "y": Y}, "no array x"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        _ = Arrays(path=tmp_path / "a.npz").records


@pytest.mark.parametrize(
    ("train", "cause"),
    [(Mine(jitter=1.0), "changes each time"), ("os.getcwd", "subclass of Dataset")],
)
def test_bad_datasets_are_refused(train, cause):
    with pytest.raises(InputError, match=cause):
        _ = TorchDataset(train=train).records
