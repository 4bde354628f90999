"""Each method's arithmetic, against values worked out from its paper."""

import pytest
import torch
from torch import nn

from vestige.datamodules import Batch
from vestige.lightning_modules import SCRUB, SFTC, Classifier, FineTune, NegGrad

T, S = [2.0, 0, 0], [0, 1.0, 0]


def loss(cls, student, teacher=None, forget=None, phase="", patch=None, **options):
    """The network is the identity, so the inputs are the student's logits."""
    method = cls(nn.Identity(), **options)
    method.teach = lambda x: torch.tensor(teacher)
    vars(method).update(patch or {})
    n = len(student)
    flags = torch.tensor(forget or [False] * n)
    batch = Batch(torch.tensor(student), torch.zeros(n).long(), flags, torch.arange(n), phase)
    return pytest.approx(float(method.loss(batch)), abs=1e-5)


def test_cross_entropy_methods():
    assert loss(FineTune, [T]) == 0.23954
    assert loss(NegGrad, [S]) == -1.55144


def test_scrub():
    assert loss(SCRUB, [S], [T], phase="forget") == -0.83372
    assert loss(SCRUB, [S], [T]) == 1.53676


def test_scrub_has_no_forget_gradient_at_the_teacher():
    method, logits = SCRUB(nn.Identity()), torch.tensor([T], requires_grad=True)
    method.teach = lambda x: x.detach()
    method.loss(Batch(logits, torch.zeros(1).long(), None, None, "forget")).backward()
    assert logits.grad.abs().max() < 1e-6


def test_sftc():
    drawn = {"random_logits": lambda labels, classes: torch.tensor([[1, 0.5, 0.5]])}
    assert loss(SFTC, [S, T], [T, S], [False, True], patch=drawn, temperature=4) == 1.58586


@pytest.mark.parametrize(("confusion", "kept"), [(0, 1), (0.5, 0.55), (1, 0.1)])
def test_sftc_keeps_the_label_unless_confused(confusion, kept):
    labels = torch.arange(4000) % 10
    logits = SFTC(nn.Identity(), confusion=confusion).random_logits(labels, 10)
    share = (logits.argmax(1) == labels).float().mean()
    assert share == pytest.approx(kept, abs=0.02 if confusion else 0)


def test_schedules_match_torch():
    schedulers = torch.optim.lr_scheduler
    for options, make in (
        ({"schedule": "cosine"}, lambda o: schedulers.CosineAnnealingLR(o, 12)),
        ({"milestones": (3, 5, 9)}, lambda o: schedulers.MultiStepLR(o, [3, 5, 9])),
    ):
        module = Classifier(nn.Linear(1, 1), epochs=12, lr=0.1, **options)
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        scheduler = make(optimizer)
        for epoch in range(12):
            assert module.rate(epoch) == pytest.approx(scheduler.get_last_lr()[0])
            optimizer.step()
            scheduler.step()
