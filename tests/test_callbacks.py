import copy

import pytest
import torch
from helpers import fit, same, state, trained, trainer
from lightning.pytorch import LightningModule
from torch import nn

from vestige.auditing import Metrics
from vestige.auditing.metrics import Diagnostics
from vestige.callbacks import (
    EpochAudit,
    History,
    MembershipAudit,
    RepresentationAudit,
    StopWhenForgotten,
)
from vestige.core.errors import InputError
from vestige.datamodules import Digits
from vestige.lightning_modules import FineTune, NegGrad
from vestige.networks import MLP

DATA = Digits().forgetting(classes=[8])


@pytest.fixture(scope="module")
def models():
    return trained(), [trained(data=DATA, seed=seed) for seed in (1, 2)]


class Noisy(MLP):
    def forward(self, x):
        torch.rand(1)
        return super().forward(x)


def test_auditing_changes_neither_modes_nor_random_streams_nor_weights(models):
    def run(*callbacks):
        torch.manual_seed(0)
        network = Noisy((64,), 10, (32, 16), dropout=(0.5,), batch_norm=True)
        fit(FineTune(network, epochs=2, freeze_batch_norm=True), DATA, *callbacks)
        return state(network), [m.training for m in network.modules()], torch.rand(1)

    plain, audited = run(), run(MembershipAudit(), RepresentationAudit())
    assert same(plain[0], audited[0])
    assert plain[1:] == audited[1:]


def test_probes_agree_under_fit_validate_and_test(models):
    network, references = models
    method, log = FineTune(copy.deepcopy(network), epochs=1), History()
    fit(method, DATA, RepresentationAudit(references, network), MembershipAudit(), log)

    def run(stage, **options):
        audits = [RepresentationAudit(references, network), MembershipAudit()]
        lightning = trainer(callbacks=audits, limit_val_batches=1.0, **options)
        return getattr(lightning, stage)(method, datamodule=DATA, verbose=False)[0]

    validated = run("validate")
    for name in ("lpr/value", "lpr/gap/early", "cka/original", "mia/forget_accuracy"):
        assert validated[name] == pytest.approx(log.rows[-1][name], abs=1e-6)
    assert run("test") == run("test", inference_mode=False)
    assert run("test")["lpr/value"] > 0.7


def test_epoch_zero_is_the_model_before_unlearning(models):
    log = History()
    audit = RepresentationAudit(models[1], diagnostics=Diagnostics(mlp_probe=True))
    fit(NegGrad(copy.deepcopy(models[0]), epochs=1, lr=0.05), DATA, audit, log)
    assert [row["epoch"] for row in log.rows] == [0, 1]
    assert log.rows[0]["cka/original"] == pytest.approx(1)
    assert log.rows[0]["accuracy/forget"] > 0.8 > log.rows[1]["accuracy/forget"]
    assert log.rows[0]["lpr_mlp/value"] > 0.6
    assert log.levels["accuracy/forget"] == 0


def test_without_references_gaps_are_absent_with_a_reason(models):
    log = History()
    fit(
        FineTune(copy.deepcopy(models[0]), epochs=1),
        DATA,
        RepresentationAudit(),
        MembershipAudit(),
        log,
    )
    for name in ("lpr/gap", "cka/retrained", "mia/forget_accuracy"):
        assert name not in log.rows[0]
        assert log.absent[name]


def test_callbacks_work_on_a_users_own_lightning_module():
    class Mine(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            x, y = batch
            return nn.functional.cross_entropy(self(x), y)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    log = History()
    fit(Mine(), DATA, RepresentationAudit(), log, max_epochs=4)
    assert log.rows[0]["accuracy/test"] < 0.4 < 0.8 < log.rows[4]["accuracy/test"]
    assert log.rows[4]["accuracy/forget"] == 0


class Scripted(EpochAudit):
    """Replaces metrics by given curves, and keeps each epoch's weights."""

    def __init__(self, curves):
        super().__init__()
        self.curves, self.states = curves, []

    def measure(self, eval_set, outputs, retrains):
        metrics = Metrics()
        metrics.update({name: curve[len(self.states)] for name, curve in self.curves.items()})
        return metrics

    def on_reading(self, trainer, epoch, metrics):
        self.states.append(state(self.monitor.network))


STEADY = {"accuracy/test": [0.9] * 6, "mia/retain_accuracy": [0.8] * 6}
FALLING = [0.8, 0.7, 0.65, 0.6, 0.57, 0.55]


@pytest.mark.parametrize(
    ("curves", "last", "best", "reason"),
    [
        ({"mia/forget_accuracy": [0.8, 0.7, 0.505, 0, 0, 0]}, 2, 2, "had reached"),
        ({"mia/forget_accuracy": [0.8, 0.7, 0.55, 0.3, 0, 0]}, 3, 2, "had reached"),
        ({"accuracy/test": [0.9, 0.9, 0.89, 0.7, 0, 0]}, 3, 2, "accuracy/test fell"),
        ({"accuracy/test": [0.9, 0.1, 0, 0, 0, 0]}, 1, 0, "accuracy/test fell"),
        ({"mia/retain_accuracy": [0.8, 0.82, 0.95, 1, 1, 1]}, 2, 1, "drifted"),
        ({}, 5, 5, "ended before"),
    ],
)
def test_the_stopping_rule_restores_the_best_epoch_and_says_why(models, curves, last, best, reason):
    script = Scripted(STEADY | {"mia/forget_accuracy": FALLING} | curves)
    stopper, method = StopWhenForgotten(), FineTune(copy.deepcopy(models[0]), epochs=5, lr=0.05)
    fit(method, Digits().forgetting(fraction=0.2), stopper, script)
    assert (len(script.states) - 1, stopper.epoch) == (last, best)
    assert reason in stopper.reason
    assert same(state(method.network), script.states[best])


def test_an_unknown_signal_is_refused_before_training(models):
    method = FineTune(copy.deepcopy(models[0]))
    with pytest.raises(InputError, match="Cannot stop on lpr/gap"):
        fit(method, DATA, StopWhenForgotten("lpr/gap"))
    assert same(state(method.network), state(models[0]))
