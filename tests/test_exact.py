"""When a retrain is exact, and when `verify` confirms it."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import own_recipes
import pytest
import torch
from deletions import (
    BUILT_IN,
    COLUMNS,
    FILES,
    OWN,
    customers,
    forget,
    save,
    start,
    statuses,
    without,
)
from helpers import contents, fit, manifest, report, same, trained, vestige, weights

from vestige.datamodules import Digits
from vestige.lightning_modules import Retrain
from vestige.networks.running import copy_of
from vestige.store import cache
from vestige.store.hashing import weights_digest
from vestige.workflows import judge, verify

pytestmark = pytest.mark.usefixtures("here")
MANY = [f"c{k}" for k in range(15)]


def forge(run, *names, **fields):
    """Make the manifest and the receipt agree with files that were edited."""

    def hashed(name):
        return hashlib.sha256((run / name).read_bytes()).hexdigest()

    receipt = json.loads((run / "receipt.json").read_text("utf-8"))
    receipt["files"] |= {name: hashed(name) for name in names}
    receipt["sha256"] = hashed(receipt["model"])
    (run / "receipt.json").write_text(json.dumps(receipt))
    stored = manifest(run) | fields
    stored["sha256"] |= {name: hashed(name) for name in (*names, "receipt.json")}
    (run / "manifest.json").write_text(json.dumps(stored))


def not_verified(capsys, run="runs/1"):
    capsys.readouterr()
    assert vestige("verify", run) == 3
    return capsys.readouterr().out


def test_a_deletion_trains_no_other_model_unless_asked():
    start()
    assert [one["name"] for one in forget(1, *MANY)["attacks"]] == ["loss attack"]
    assert not [entry for entry in cache.entries() if entry.path.parent.name == "models"]
    found = forget(2, "c20", "c21", options="--references 2")
    assert "calibrated margin attack" in [one["name"] for one in found["attacks"]]
    assert "calibrated margin attack" not in found["attacks_not_run"][0]["names"]


def test_a_changed_weight_is_found_even_under_new_hashes(capsys):
    start()
    forget(1, "c1")
    run, state = Path("runs/1"), weights(Path("runs/1"))
    next(iter(state.values())).view(-1)[0] += 1e-6
    torch.save(state, run / "weights.pt")
    assert "weights.pt is not the file" in not_verified(capsys)
    forge(run, "weights.pt", weights=weights_digest(state))
    assert "it is not this" in not_verified(capsys)


@pytest.mark.parametrize("training", [BUILT_IN, OWN])
def test_a_changed_retained_row_is_found_and_other_changes_are_not(training, capsys):
    rows = start(training)
    forget(1, "c1")
    before = contents(Path("runs"))
    later = without(rows, "c1").sample(frac=1, random_state=0)
    later.loc[1000] = "new", "c999", 30, 1e4, "basic", "no"
    later.to_csv("moved.csv", index=False)
    assert vestige("verify runs/1 --data.path moved.csv") == 0
    assert contents(Path("runs")) == before
    later.loc[100, "salary"] += 1
    save(later)
    assert "have changed: 1, such as 'r100'" in not_verified(capsys)
    save(rows.drop(100))
    assert "are gone" in not_verified(capsys)


def test_an_edited_ledger_is_found_even_under_new_hashes(capsys, refused):
    start()
    forget(1, "c1")
    forget(2, "c2")
    file = Path("runs/2/ledger.jsonl")
    whole = file.read_text()
    for old, new, cause in (
        ('"c1"', '"c9"', "different requests"),
        ("removed", "not found", "continue"),
    ):
        file.write_text(whole.replace(old, new))
        assert "ledger.jsonl is not the file" in not_verified(capsys, "runs/2")
        assert "Restore it" in refused(
            "unlearn --original runs/2 --forget.groups [c3] --out runs/3"
        )
        forge(file.parent, file.name)
        assert cause in not_verified(capsys, "runs/2")
    file.unlink()
    assert "ledger.jsonl" in not_verified(capsys, "runs/2")


def test_a_deterministic_retrain_is_repeated_with_the_same_algorithms(monkeypatch, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    start(BUILT_IN)
    forget(1, "c1", options="--trainer.deterministic true")
    torch.use_deterministic_algorithms(False)
    seen = []
    monkeypatch.setattr(
        Retrain, "end_epoch", lambda _: seen.append(torch.are_deterministic_algorithms_enabled())
    )
    assert verify("runs/1").result == "match"
    assert set(seen) == {True}


def test_what_cannot_repeat_is_not_called_a_match_or_a_forgery(capsys, refused):
    start("--recipe own_recipes.Unseeded")
    assert forget(1, "c1")["verdict"] == "exact"
    assert "does not repeat to the bit" in not_verified(capsys)
    assert verify("runs/1").result == "unrepeatable"
    stored = manifest(Path("runs/1"))
    forge(Path("runs/1"), versions=stored["versions"] | {"scikit-learn": "0.1"})
    assert "(was 0.1)" in not_verified(capsys)
    assert "no receipt" in refused("verify runs/0")


@pytest.mark.parametrize("source", ["runs/0/model.joblib", "elsewhere.joblib"])
def test_a_recipe_that_comes_to_start_from_the_old_model_is_not_exact(source, capsys):
    start("--recipe own_recipes.Resumes")
    shutil.copy("runs/0/model.joblib", "elsewhere.joblib")
    Path("resume.txt").write_text(source)
    found = forget(1, "c1", options="--attest 'It is fine'")
    assert found["verdict"] == "inconclusive"
    assert "Do not treat the request as met" in capsys.readouterr().out
    assert "It is not exact" in not_verified(capsys)
    assert vestige("audit runs/1 --references 0 --html false --require consistent --out r") == 3


def test_a_file_that_only_the_real_training_reads_needs_a_statement():
    customers()[:450].to_csv("stale.csv", index=False)
    start("--recipe own_recipes.PadsLargeFits")
    assert "stale.csv" in forget(1, "c1")["reasons"][0]
    assert vestige("audit runs/1 --references 0 --html false --require exact --out r") == 3
    found = forget(2, "c2", options="--attest 'It holds postcodes'")
    assert found["verdict"] == "exact"
    assert all(word in " ".join(found["assumptions"]) for word in ("stale.csv", "postcodes"))
    assert forget(3, "c3")["assumptions"] == found["assumptions"]
    customers()[:449].to_csv("stale.csv", index=False)
    assert forget(4, "c4")["verdict"] == "inconclusive"


def test_a_model_that_plainly_knows_the_rows_is_not_exact():
    rows = customers(2400).assign(churned=lambda rows: rows.churned.where(rows.index % 2 > 0, "no"))
    rows = rows.assign(salary=rows.salary.sample(frac=1, random_state=0).to_numpy())
    own_recipes.FITTED.clear()
    save(rows[:1200], rows[1200:])
    options = "--data Table --data.label churned --data.id row_id --data.path train.csv"
    options += " --data.test_path held_out.csv --data.ignore [customer_id]"
    assert vestige("train --recipe own_recipes.Remembers", options, "--out runs/0") == 0
    assert vestige("unlearn --original runs/0 --forget.fraction 0.4 --out runs/1") == 0
    assert "still tells the forgotten rows" in manifest(Path("runs/1"))["doubts"][0]["reason"]


def test_an_audit_lets_chance_stand_and_overturns_a_model_that_knows_the_rows(original):
    """A fifth of the epochs differs from the references, but the original's weights remember."""
    request = "--forget.classes [8] --original", original
    assert vestige("unlearn --model.epochs 1", *request, "--out short") == 0
    assert vestige("unlearn", *request, "--out forged") == 0
    state = weights(original)
    next(iter(state.values())).view(-1)[0] += 0.01
    torch.save(state, "forged/weights.pt")
    forge(Path("forged"), "weights.pt", weights=weights_digest(state))
    assert vestige("audit short forged --html false --out report") == 0
    short, forged = report(Path("report"))["candidates"]
    assert any(test["differs"] for test in short["tests"])
    assert (short["verdict"], forged["verdict"]) == ("exact", "residual")
    assert "beyond any chance" in forged["reasons"][0]


def test_in_python_a_retrain_is_exact_only_for_its_own_rows_and_from_random_weights():
    original, data = trained(), Digits().forgetting(fraction=0.05)

    def verdict(request, **options):
        method = fit(Retrain(copy_of(original), epochs=2, seed=0, **options), data)
        return judge(method.network, request, original)["verdict"]

    assert verdict(data) == "exact"
    assert verdict(Digits().forgetting(fraction=0.05, seed=1)) != "exact"
    assert verdict(data, fresh=lambda: copy_of(original)) != "exact"


PROJECT = """
import lightning as L, pandas as pd, torch
from torch.utils.data import DataLoader, TensorDataset, random_split

SEEN = set()


class Rows(L.LightningDataModule):
    def setup(self, stage):
        frames = [pd.read_csv(name) for name in ("train.csv", "held_out.csv")]
        scale = frames[0][["age", "salary"]].agg(["mean", "std"])
        whole, self.test = (self.dataset(rows, scale) for rows in frames)
        self.train, self.val = random_split(whole, [0.8, 0.2], torch.Generator().manual_seed(0))

    def dataset(self, rows, scale):
        x = (rows[["age", "salary"]] - scale.loc["mean"]) / scale.loc["std"]
        numbers = torch.tensor(rows.row_id.str[1:].astype(int).to_numpy())
        y = torch.tensor((rows.churned == "yes").to_numpy()).long()
        found = TensorDataset(torch.tensor(x.to_numpy()).float(), y, numbers)
        found.ids, found.groups = list(rows.row_id), list(rows.customer_id)
        return found

    def train_dataloader(self):
        return DataLoader(self.train, 64, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 64)

    def test_dataloader(self):
        return DataLoader(self.test, 64)


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        SEEN.update(batch[2].tolist())
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)
"""


def test_a_lightning_project_is_exact_once_the_rows_are_gone_from_its_data():
    """Its datamodule scales by all that it reads, and splits anew whenever the rows change."""
    rows = customers()
    save(rows[:450], rows[450:])
    Path("weekly.py").write_text(PROJECT)
    classes = {"model": {"class_path": "weekly.Net"}, "data": {"class_path": "weekly.Rows"}}
    config = {"seed_everything": 1, "trainer": {"max_epochs": 2}, **classes}
    Path("config.yaml").write_text(json.dumps(config))
    assert vestige("train --lightning config.yaml --out runs/0") == 0
    seen = __import__("weekly").SEEN
    first = set(seen)
    assert "still reads the forgotten rows" in forget(1, "c1")["reasons"][0]

    save(without(rows[:450], "c1"))
    seen.clear()
    found = forget(2, "c1")
    assert (found["verdict"], statuses(found)) == ("exact", {"c1": "removed"})
    assert found["settles"] == [1]
    assert found["changes"]["moved"]["count"] > 0
    assert seen == first - {3, 4, 5}
    assert vestige("verify runs/2") == 0
    models = (torch.load(f"runs/{k}/model.ckpt")["state_dict"] for k in (1, 2))
    assert not same(*models)


@pytest.mark.parametrize(
    ("name", "code", "file"),
    [
        ("at_import", "OLD = pandas.read_csv('train.csv')", "train.csv"),
        (
            "in_init",
            "Mine.__init__ = lambda self: [joblib.load('old.joblib'), None][1]",
            "old.joblib",
        ),
        (
            "in_fit",
            "Mine.fit = lambda *args: [joblib.load('old.joblib'), Seeded.fit(*args)][1]",
            "old.joblib",
        ),
    ],
)
def test_data_or_a_model_that_a_recipe_opens_at_any_time_is_found(name, code, file, capsys):
    start(OWN)
    shutil.copy("runs/0/model.joblib", "old.joblib")
    head = "import joblib, pandas\nfrom own_recipes import Seeded\nclass Mine(Seeded): pass\n"
    Path(f"{name}.py").write_text(head + code)
    adopt = f"adopt --recipe {name}.Mine --weights old.joblib {COLUMNS} {FILES} --out runs/10"
    assert vestige(adopt) == 2
    assert file in capsys.readouterr().err
    assert vestige(adopt, "--attest 'It takes only the shape'") == 0
    found = forget(11, "c1")
    assert found["verdict"] == ("exact" if file == "train.csv" else "inconclusive")
    assert file in " ".join(found["reasons"] + found["assumptions"])


def test_an_old_statement_does_not_cover_a_new_file():
    Path("later.py").write_text(
        "import os, numpy\nfrom own_recipes import Seeded\nclass Mine(Seeded):\n"
        "    def fit(self, rows, seed):\n"
        "        os.path.exists('scales.npy') and numpy.load('scales.npy')\n"
        "        return super().fit(rows, seed)\n"
    )
    start("--recipe later.Mine --attest 'Public weights'")
    np.save("scales.npy", np.ones(2))
    for number in (1, 2):
        assert "scales.npy" in forget(number, f"c{number}")["reasons"][0]
