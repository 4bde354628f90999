"""Forget some rows of a table, in your own script and Trainer."""

import copy

from lightning.pytorch import Trainer, seed_everything
from sklearn.datasets import make_classification
from torch import nn

from vestige.callbacks import MembershipAudit, StopWhenForgotten
from vestige.datamodules import InMemory
from vestige.lightning_modules import Classifier, FineTune
from vestige.workflows import judge, retrain_references


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(40, 128), nn.ReLU(), nn.Linear(128, 2))


seed_everything(0)
x, y = make_classification(3000, 40, flip_y=0.2, random_state=0)
data = InMemory(x[:1500], y[:1500], ids=range(1500), x_test=x[1500:], y_test=y[1500:])
recipe = {"epochs": 25, "batch_size": 250, "lr": 0.02}
original = network()
Trainer(devices=1, enable_checkpointing=False).fit(Classifier(original, **recipe), datamodule=data)

request = data.forgetting(ids=list(range(400)))
references = retrain_references(network, request, **recipe)
model, stopper = copy.deepcopy(original), StopWhenForgotten()
trainer = Trainer(devices=1, callbacks=[MembershipAudit(references), stopper])
trainer.fit(FineTune(model, lr=0.05), datamodule=request)
print(stopper.reason)

result = judge(model, request, original, references)
print("Verdict:", result["verdict"], *result["reasons"], sep="\n")
