import numpy as np
import pytest
import torch
from helpers import three_commands
from torch.utils.data import Dataset, TensorDataset

from vestige.core.errors import InputError
from vestige.datamodules import Arrays, InMemory, TorchDataset
from vestige.datamodules.records import TEST, TRAIN, VALIDATION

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


@pytest.mark.parametrize(
    ("options", "classes", "first"),
    [
        ({}, "025", [0, 1, 2]),
        ({"empty_classes": True}, "012345", [0, 2, 5]),
        ({"classes": (5, 2, 1, 0)}, "5210", [3, 1, 0]),
    ],
)
def test_labels_with_gaps(tmp_path, options, classes, first):
    np.savez(tmp_path / "a.npz", x=X, y=np.array([0, 2, 5])[Y])
    records = Arrays(path=tmp_path / "a.npz", **options).records
    assert (records.classes, records.y[:3].tolist()) == (list(classes), first)


def test_one_hot_labels_keep_their_positions(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=np.eye(4)[Y + 1])
    assert Arrays(path=tmp_path / "a.npz").records.y[:3].tolist() == [1, 2, 3]


def test_validation_rows_follow_the_held_out_ones(tmp_path):
    a, b, c = (tmp_path / f"{name}.npz" for name in "abc")
    arrays = {"x": X[:60], "y": Y[:60], "x_test": X[60:100], "y_test": Y[60:100]}
    np.savez(a, **arrays, x_val=X[100:], y_val=Y[100:])
    np.savez(b, **arrays)
    np.savez(c, x=X[100:], y=Y[100:])
    records, apart = Arrays(path=a).records, Arrays(path=b, validation_path=c)
    assert records.parts.tolist() == [TRAIN] * 60 + [TEST] * 40 + [VALIDATION] * 20
    assert records.ids[99:101].tolist() == ["test/39", "validation/0"]
    assert (apart.records.fingerprint, apart.sources()) == (records.fingerprint, [b, c])
    assert Arrays(path=a, read_val=False).fingerprint == Arrays(path=b).fingerprint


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
