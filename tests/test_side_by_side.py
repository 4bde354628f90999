import os
from functools import partial
from pathlib import Path

import pytest
import torch

from vestige.datamodules import Digits
from vestige.evaluation import side_by_side as parallel
from vestige.evaluation.references import references
from vestige.recipes import BuiltInTraining, OwnTraining, Recipe


@pytest.fixture(autouse=True)
def two_cores_and_long_work(monkeypatch):
    monkeypatch.setattr(parallel, "LEAST_SECONDS", 0)
    monkeypatch.setattr(parallel, "_room", lambda carried: 2)


@pytest.mark.slow
def test_references_from_other_processes_equal_those_from_this_one(here, monkeypatch):
    spec, data = {"class_path": "vestige.networks.SmallCNN"}, Digits(train_rows=200)
    recipe = BuiltInTraining(data={}, network=spec, model={"epochs": 1}, seed=0)
    trained, own = [], BuiltInTraining.train
    monkeypatch.setattr(BuiltInTraining, "train", lambda *args: trained.append(1) or own(*args))
    apart = [one.network.state_dict() for one in references(recipe, data, 4)]
    assert len(trained) == 2
    monkeypatch.setenv("VESTIGE_CACHE", str(here / "other"))
    monkeypatch.setattr(parallel, "_room", lambda carried: 1)
    together = [one.network.state_dict() for one in references(recipe, data, 4)]
    torch.testing.assert_close(apart, together, atol=1e-3, rtol=0)


def test_what_fails_in_another_process_runs_in_this_one(monkeypatch):
    monkeypatch.setattr(parallel, "_in_processes", lambda *_: 1 / 0)
    done = []
    parallel.side_by_side([partial(lambda k: not done.append(k), k) for k in range(3)], True, 0)
    assert done == [0, 1, 2]


class Guess(Recipe):
    def __init__(self, checkpoint: str = os.devnull):
        self.checkpoint = Path(checkpoint)

    def fit(self, rows, seed):
        self.checkpoint.write_text(str(seed))
        return seed

    def logits(self, model, rows):
        return torch.zeros(len(rows), 10)

    def save(self, model, path):
        path.write_text(str(model))

    def load(self, path):
        return int(path.read_text())


@pytest.mark.parametrize(
    ("checkpoint", "command", "overlaps"),
    [(os.devnull, True, True), ("best.txt", True, False), (os.devnull, False, False)],
)
def test_own_recipes_overlap_only_in_a_command_and_without_files_of_their_own(
    checkpoint, command, overlaps, here, monkeypatch
):
    sent = []
    monkeypatch.setattr(parallel, "_in_processes", lambda tasks, count: sent.extend(tasks))
    monkeypatch.setattr("vestige.evaluation.references.in_a_command", lambda: command)
    spec = {"class_path": f"{__name__}.Guess", "init_args": {"checkpoint": checkpoint}}
    references(OwnTraining(data={}, recipe=spec, seed=0), Digits(), 3, {"accelerator": "cpu"})
    assert len(sent) == 2 * overlaps
