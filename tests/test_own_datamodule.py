"""A user's own LightningDataModule, under the audit callbacks."""

import numpy as np
import pytest
import torch
from helpers import fit, trainer
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from vestige.callbacks import History, MembershipAudit, RepresentationAudit
from vestige.core.errors import InputError
from vestige.datamodules import FromLightning
from vestige.datamodules.readers.lightning_config import Project
from vestige.lightning_modules import DELETE

pytestmark = pytest.mark.filterwarnings("ignore:You passed in a `val_dataloader`")
DIGITS = load_digits()
X, Y = torch.tensor(DIGITS.data / 16).float(), torch.tensor(DIGITS.target)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Rows(LightningDataModule):
    """It splits at random whenever it is set up."""

    def __init__(self, without: int = -1):
        super().__init__()
        self.kept = without != Y

    def setup(self, stage):
        self.train, self.val = random_split(TensorDataset(X[self.kept], Y[self.kept]), [0.7, 0.3])

    def train_dataloader(self):
        return DataLoader(self.train, 64, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 64)


class Mine(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


def test_the_callbacks_score_the_rows_that_the_trainer_was_given():
    model, rows, log = Mine(), Rows(), History()
    fit(model, rows, MembershipAudit(), log, max_epochs=4)
    assert log.rows[0]["accuracy/test"] < 0.3 < 0.85 < log.rows[4]["accuracy/test"]
    data = log.monitor.data
    assert torch.equal(data.inputs(data.rows.train), X[rows.train.indices])
    monitored = np.intersect1d(data.held_out()[0], data.rows.test) - len(rows.train)
    x, y = rows.val[monitored.tolist()]
    hits = model.net(x).argmax(1) == y
    assert log.rows[4]["accuracy/test"] == pytest.approx(hits.float().mean().item())


def test_a_request_is_followed_through_the_users_own_unlearning():
    model, everything, log = Mine(), Rows(), History()
    fit(model, everything, max_epochs=4)
    request = FromLightning(everything, validation_unseen=True).forgetting(classes=[3])
    fit(model, Rows(without=3), RepresentationAudit(data=request), log, max_epochs=6)
    first, last = log.rows[0], log.rows[-1]
    assert first["accuracy/forget"] > 0.8 > last["accuracy/forget"]
    assert last["lpr/value"] > 0.8


def test_a_method_takes_the_wrapped_datamodule():
    model, everything, log = Mine(), Rows(), History()
    fit(model, everything, max_epochs=4)
    request = FromLightning(everything, validation_unseen=True).forgetting(classes=[3])
    fit(DELETE(model.net, lr=0.05, epochs=10), request, log)
    assert log.rows[-1]["accuracy/forget"] < 0.5 < log.rows[0]["accuracy/forget"]


def test_rows_that_stop_training_are_not_held_out():
    with pytest.raises(InputError, match="test_dataloader"):
        fit(Mine(), Rows(), EarlyStopping("loss"), History(), max_epochs=1)


def test_rows_that_cannot_be_known_are_refused():
    with pytest.raises(InputError, match=r"setup\('fit'\) first"):
        FromLightning(Rows()).forgetting(classes=[3])
    with pytest.raises(InputError, match="need a datamodule"):
        trainer(callbacks=[History()]).fit(Mine(), DataLoader(TensorDataset(X, Y)))


@pytest.mark.parametrize(
    ("devices", "batches"), [("auto", 2), ("-1", 2), ("4", 8), ("'4'", 8), ("0,1", 4), ("[3]", 2)]
)
def test_one_device_takes_the_batch_of_all_that_a_config_names(here, devices, batches):
    file = here / "config.yaml"
    file.write_text(f"trainer:\n  devices: {devices}\n  accumulate_grad_batches: '2'\n")
    assert Project(file, None).config["trainer"]["accumulate_grad_batches"] == batches


@pytest.mark.parametrize("text", [b"trainer:\n\tdevices: 1", b"trainer: {logger: Z\xfcrich}"])
def test_a_config_that_is_no_yaml_is_refused_with_the_place(here, text):
    (here / "config.yaml").write_bytes(text)
    with pytest.raises(InputError, match=r"line 2|position 19"):
        Project(here / "config.yaml", None)
