import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, manifest, python, same, vestige, weights, words
from lightning.pytorch import Callback

from vestige.auditing.probes import linear_probe_recovery
from vestige.auditing.recovery import neighbour_predictions
from vestige.auditing.similarity import linear_cka, separability
from vestige.core.errors import InputError
from vestige.datamodules import Digits
from vestige.lightning_modules import Classifier
from vestige.networks import MLP
from vestige.recipes import trainers

TRAIN = "train --config digits --trainer.accelerator cpu --trainer.max_epochs 2"
TWO = {"accelerator": "cpu", "devices": 2, "strategy": "ddp"}
SPARE_PARTS = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.aux = nn.Linear(64, 32).requires_grad_(False), nn.Linear(32, 2)
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.frozen(x.flatten(1)).relu())
"""


class OnApple(torch.Tensor):
    """Refuses float64, as a tensor on MPS does."""

    is_mps = True

    def double(self):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def test_metrics_take_tensors_from_a_device_without_float64():
    x, y = torch.randn(2, 40, 3, generator=torch.Generator().manual_seed(0))
    apple, flags = x.as_subclass(OnApple), (x[:, 0] > 0).numpy()
    assert linear_cka(apple, y) == linear_cka(x, y)
    assert separability(y, apple) == separability(y, x)
    assert linear_probe_recovery(apple, flags) == linear_probe_recovery(x, flags) > 0.8
    assert (neighbour_predictions(apple, flags, apple, k=1) == flags).all()


def task(number, tasks):
    """What `srun --ntasks` sets on one node."""
    values = {"NTASKS": tasks, "PROCID": number, "LOCALID": number, "NODEID": 0, "NNODES": 1}
    return {f"SLURM_{k}": str(v) for k, v in (values | {"JOB_NAME": "job"}).items()}


@pytest.fixture
def slurm(monkeypatch):
    def enter(number, tasks):
        for name, value in task(number, tasks).items():
            monkeypatch.setenv(name, value)

    return enter


def test_of_several_tasks_on_one_device_only_the_first_writes(slurm, tmp_path, refused):
    assert vestige(TRAIN, "--out", tmp_path / "plain") == 0
    slurm(1, 2)
    assert "task 1 has nothing to do" in refused(TRAIN, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    slurm(0, 2)
    assert vestige(TRAIN, "--out", tmp_path / "run") == 0
    assert same(weights(tmp_path / "run"), weights(tmp_path / "plain"))


def test_tasks_must_match_the_devices(slurm):
    slurm(0, 3)
    with pytest.raises(InputError, match="3 tasks do not match"):
        trainers.device_for(TWO)
    slurm(0, 1)
    assert trainers.placement(TWO) == (0, 2)


def test_a_stray_slurm_checkpoint_is_not_resumed(slurm, tmp_path, monkeypatch):
    slurm(0, 1)
    monkeypatch.chdir(tmp_path)
    Path("hpc_ckpt_1.ckpt").write_text("another job's")
    module = Classifier(MLP((1, 8, 8), 10), epochs=2, seed=0)
    trainers.fit(trainers.side_trainer({"accelerator": "cpu"}, ""), module, Digits())
    assert module.resume_state["epochs"] == 2
    assert vestige(TRAIN, "--trainer.default_root_dir . --out run") == 0
    assert os.environ["SLURM_JOB_NAME"] == "job"


class Handlers(Callback):
    def on_train_start(self, trainer, pl_module):
        Handlers.requeue = signal.getsignal(signal.SIGUSR1)


@pytest.mark.parametrize("tasks", [1, 2])
def test_lightning_does_not_requeue(slurm, tmp_path, tasks):
    slurm(0, tasks)
    assert vestige(TRAIN, f"--trainer.callbacks+ {__name__}.Handlers --out", tmp_path / "run") == 0
    assert Handlers.requeue == signal.getsignal(signal.SIGUSR1)


@pytest.mark.slow
def test_two_tasks_train_a_network_with_unused_parameters(tmp_path, monkeypatch):
    (tmp_path / "spare_parts.py").write_text(SPARE_PARTS)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    options = "--data Digits --network spare_parts.Net --model.epochs 2 --model.optimizer sgd"
    options += " --trainer.accelerator cpu"
    command = words(ROOT / "train.py", options, "--trainer.devices 2 --out two")
    tasks = [
        subprocess.Popen([sys.executable, *command], env=os.environ | cluster | task(number, 2))
        for number in (0, 1)
    ]
    try:
        assert [each.wait(300) for each in tasks] == [0, 0]
    finally:
        for each in tasks:
            each.kill()
    assert vestige("train", options, "--out one") == 0
    assert manifest(tmp_path / "two")["status"] == "done"
    assert same(weights(tmp_path / "two"), weights(tmp_path / "one"), 1e-4)


@pytest.mark.parametrize(
    "strategy",
    [
        "ddp_spawn",
        "ddp_notebook",
        {
            "class_path": "lightning.pytorch.strategies.DDPStrategy",
            "init_args": {"start_method": "spawn"},
        },
    ],
)
def test_ranks_that_exist_only_during_fit_are_refused(strategy):
    with pytest.raises(InputError, match="strategy ddp"):
        trainers.device_for(TWO | {"strategy": strategy})


@pytest.mark.slow
def test_help_survives_a_cp1252_pipe():
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    shown = python(ROOT / "unlearn.py", "--model.help SSD", env=narrow, encoding="cp1252").stdout
    assert "\\u03bb" in shown
