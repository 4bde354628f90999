"""Run by test_distributed.py, once on one rank and once on two."""

import os
import sys
from pathlib import Path

import torch
from helpers import METHODS, NETWORKS, REQUESTS, fit, state, unsearched, vestige

from vestige.callbacks import History, MembershipAudit, RepresentationAudit, StopWhenForgotten
from vestige.datamodules import Digits
from vestige.datamodules.eval_sets import eval_set_of
from vestige.evaluation.observe import observe
from vestige.lightning_modules import Classifier, NegGrad
from vestige.store.run import Run

out, original, ranks = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
quick = sys.argv[4] == "quick"
options = {"devices": ranks, "strategy": "ddp" if ranks > 1 else "auto"}
data, results = Digits(train_rows=301), {}
starts = torch.load(out / "starts.pt")


def start(kind):
    network = NETWORKS[kind]()
    network.load_state_dict(starts[kind])
    return network


module = fit(Classifier(start("mlp"), epochs=2, optimizer="sgd", seed=0), data, **options)
results["weights/Classifier"] = state(module.network)
for at, (name, cls) in enumerate(METHODS.items()):
    for kind in [list(NETWORKS)[at % len(NETWORKS)]] if quick else NETWORKS:
        short = {"epochs": 2, "optimizer": "sgd"} if "optimizer" in cls.__dataclass_fields__ else {}
        short |= {"Fisher": {"rows": 100}, "UNSIR": {"noise_rows": 8}}.get(name, {})
        request = data.forgetting(**REQUESTS[cls.kinds[-1 if kind == "mlp" else 0]])
        method = fit(cls(start(kind), seed=0, **short, **unsearched(name)), request, **options)
        results[f"weights/{name}/{kind}"] = state(method.network)

log, stopper = History(), StopWhenForgotten(utility_tolerance=0.5)
audits = MembershipAudit([start("mlp")]), RepresentationAudit(), log
method = NegGrad(start("mlp"), lr=0.002, seed=0)
fit(method, data.forgetting(classes=[8]), *audits, **options, max_epochs=2)
results["history"] = log.rows
method = fit(
    NegGrad(start("mlp"), lr=0.002, seed=0), data.forgetting(classes=[8]), stopper, **options
)
results["stop"] = [method.resume_state["epochs"], stopper.epoch]
results["weights/stopped"] = state(method.network)

for count in (1, 7):
    request = data.forgetting(fraction=count / 301)
    method = fit(NegGrad(start("mlp"), epochs=1, lr=1e-4, seed=0), request, History(), **options)
    results[f"weights/{count} rows"] = state(method.network)
    seen, sets = [], [eval_set_of(request, part) for part in ("monitor", "audit")]
    method.network.register_forward_pre_hook(lambda _, x, seen=seen: seen.append(len(x[0])))
    logits = [observe(method.network, request, p, None, ranks=ranks).logits for p in sets]
    forgotten = [torch.tensor(z[p.forget]) for z, p in zip(logits, sets, strict=True)]
    results[f"scored/{count}"] = torch.cat(forgotten), sum(seen)

if ranks > 1:
    ddp = "--trainer.accelerator cpu --trainer.devices 2 --trainer.strategy ddp"
    assert vestige("train --config digits --trainer.max_epochs 2", ddp, "--out", out / "train") == 0
    for name in ("Retrain", "SCRUB", "SSD") if quick else METHODS:
        request = f"--model {name} --forget.classes [8] --references 1 --trainer.max_epochs 2"
        code = vestige("unlearn --original", original, request, ddp, "--out", out / name)
        # Some methods wreck this model, with the paper's settings or in two epochs.
        assert code == 0 or Run.open(out / name).manifest.wrecked

torch.save(results, out / f"{os.environ.get('LOCAL_RANK', 0)} of {ranks}.pt")
