"""Forget a class of images, with your own torch Dataset, network and Trainer."""

import copy

import torch
from lightning.pytorch import Trainer, seed_everything
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

from vestige.callbacks import RepresentationAudit
from vestige.datamodules import TorchDataset
from vestige.lightning_modules import SCRUB, Classifier
from vestige.workflows import judge, retrain_references


def network() -> nn.Module:
    features = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(128, 32), nn.ReLU(), nn.Linear(32, 10))


seed_everything(0)
digits = load_digits()
images, labels = torch.tensor(digits.images)[:, None] / 16, torch.tensor(digits.target)
data = TorchDataset(
    train=TensorDataset(images[::2], labels[::2]), test=TensorDataset(images[1::2], labels[1::2])
)
recipe = {"epochs": 12, "lr": 0.01}
original = network()
Trainer(devices=1, enable_checkpointing=False).fit(Classifier(original, **recipe), datamodule=data)

request = data.forgetting(classes=[8])
references = retrain_references(network, request, count=3, **recipe)
model = copy.deepcopy(original)
trainer = Trainer(devices=1, callbacks=[RepresentationAudit(references)])
trainer.fit(SCRUB(model, lr=0.003, batch_size=32, forget_batch_size=16), datamodule=request)
print("LPR gap on the monitor rows:", float(trainer.callback_metrics["lpr/gap"]))

result = judge(model, request, original, references, method=SCRUB)
print("Verdict:", result["verdict"], *result["reasons"], sep="\n")
