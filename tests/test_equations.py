"""Each method's arithmetic, against values worked out from its paper."""

import pytest
import torch
from helpers import NETWORKS
from torch import nn

from vestige.datamodules import MNIST, Batch
from vestige.lightning_modules import (
    DELETE,
    SCRUB,
    SFTC,
    SSD,
    BadTeacher,
    BoundaryShrink,
    Classifier,
    FineTune,
    L1Sparse,
    MirageBoundary,
    NegGrad,
    NegGradPlus,
)
from vestige.lightning_modules.methods import fisher, scrub, unsir
from vestige.lightning_modules.methods.cola import contrastive
from vestige.lightning_modules.methods.manifold_mixup import mixtures
from vestige.lightning_modules.methods.salun import salient_masks
from vestige.lightning_modules.methods.svd_projection import project, scaled, space

T, S = [2.0, 0, 0], [0, 1.0, 0]


def loss(cls, student, teacher=None, forget=None, phase="", patch=None, **options):
    """The network is the identity, so the inputs are the student's logits."""
    method = cls(nn.Identity(), **options)
    method.original_logits = lambda batch: torch.tensor(teacher)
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
    method.original_logits = lambda batch: batch.x.detach()
    method.loss(Batch(logits, torch.zeros(1).long(), None, None, "forget")).backward()
    assert logits.grad.abs().max() < 1e-6


def test_sftc():
    drawn = {"drawn": torch.tensor([[1, 0.5, 0.5]]), "forget_rows": torch.tensor([1])}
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


def near(actual, expected, tolerance=1e-5):
    return torch.allclose(actual, torch.tensor(expected).to(actual), rtol=0, atol=tolerance)


def linear(rows):
    layer = nn.Linear(len(rows[0]), len(rows), bias=False)
    layer.weight.data = torch.tensor(rows).float()
    return layer


def test_scrub_rewinds_to_the_nearest_epoch_and_the_earliest_on_ties():
    assert scrub.nearest_epoch([0, 5, 12, 30], 10) == 2
    assert scrub.nearest_epoch([0, 8, 12], 10) == 1


def test_fisher():
    totals = {"weight": torch.zeros(2, 2)}
    fisher.add_information(linear([[0, 0], [0, 0]]), torch.tensor([[1.0, 2]]), totals)
    assert near(totals["weight"], [[0.25, 1], [0.25, 1]])
    assert near(fisher.variance(totals["weight"], 1e-6, []), [[2.5e-5] * 2] * 2, 1e-10)
    assert near(fisher.variance(totals["weight"], 1e-6, [1]), [[2.5e-5] * 2, [1e-3] * 2], 1e-9)


def test_fisher_information_equals_one_backward_pass_per_row_and_class():
    network, x = NETWORKS["cnn"]().eval(), torch.randn(3, 1, 8, 8)
    totals = {name: torch.zeros_like(p) for name, p in network.named_parameters()}
    fisher.add_information(network, x, totals)
    for row in x:
        for log_p in network(row[None]).log_softmax(1)[0]:
            gradients = torch.autograd.grad(log_p, list(network.parameters()), retain_graph=True)
            for total, gradient in zip(totals.values(), gradients, strict=True):
                total -= log_p.exp().detach() * gradient.square()
    assert max(total.abs().max() for total in totals.values()) < 1e-5


def test_unsir():
    value = unsir.noise_loss(torch.zeros(1, 2), torch.tensor([[1.0, 2]]), torch.zeros(1).long())
    assert near(value, -0.19315)


@pytest.mark.parametrize(("x", "label"), [((0.55, 0.45), 1), ((0.9, 0.1), 0)])
def test_boundary_shrink(x, label, monkeypatch):
    network = nn.Sequential(nn.Flatten(), linear([[1, 0], [0, 1], [-1, -1]]))
    monkeypatch.setattr(BoundaryShrink, "data", MNIST(mean=(0.0,), std=(1.0,)), raising=False)
    monkeypatch.setattr(BoundaryShrink, "teacher", network)
    pixels = torch.tensor(x).view(1, 1, 1, 2)
    assert (
        BoundaryShrink(network, mask_classes=False).nearest_labels(pixels, torch.zeros(1).long())
        == label
    )


def test_mirage_boundary():
    method = MirageBoundary(nn.Identity())
    assert method.labels(torch.tensor([[2.0, 1, 0]]), torch.zeros(1).long()) == 1


def test_ssd():
    factor = SSD(nn.Identity(), alpha=10, dampening=1).factor(
        torch.tensor([2, 1, 0.5]), torch.full((3,), 0.1)
    )
    assert near(factor, [0.05, 1, 1])


def test_manifold_mixup():
    assert [len(mixtures(torch.zeros(n, 2))) for n in (32, 8)] == [1488, 84]
    assert near(mixtures(torch.tensor([[0.0, 0], [4, 8]])), [[3, 6], [2, 4], [1, 2]])


@pytest.mark.parametrize(("beta", "expected"), [(0.95, 0.15), (1, 0.23954)])
def test_neg_grad_plus(beta, expected):
    forgotten = iter([Batch(torch.tensor([S]), torch.zeros(1).long(), None, None)])
    assert loss(NegGradPlus, [T], patch={"forgotten": forgotten}, beta=beta) == expected


def test_salun():
    total = torch.tensor([3.0, 1, -2, 0]) + torch.tensor([-3.0, 1, -1, 1])
    masks = salient_masks({"a": total[:1], "b": total[1:]}, 0.5)
    assert torch.cat(list(masks.values())).tolist() == [False, True, True, False]


def test_l1_sparse():
    method = L1Sparse(linear([[1, -2]]), alpha=0.1, epochs=10)
    assert near(method.penalty(0), 0.3)
    assert near(method.penalty(5), 0.15)


def test_bad_teacher():
    ignorant = {"ignorant": torch.zeros_like}
    assert (
        loss(BadTeacher, [S, T], [T, S], [False, True], patch=ignorant, mask_classes=False)
        == 0.20894
    )


@pytest.mark.parametrize("padding", [0, 3])
def test_svd_projection(padding):
    forget = scaled(space(torch.tensor([[3.0, 0], [0, 1]] + [[0, 0]] * padding)), 3)
    assert near(forget[1].sort(descending=True).values, [0.96429, 0.25])
    retain = scaled(space(torch.tensor([[0.0, 1]])), 100)
    assert near(project(torch.eye(2), retain, forget), [[0.03571, 0], [0, 1]])


def test_svd_projection_multiplies_in_the_papers_order():
    weight, *inputs = torch.randn(3, 6, 4, generator=torch.Generator().manual_seed(0))
    retain, forget = scaled(space(inputs[0]), 2), scaled(space(inputs[1]), 3)
    p_r, p_f = (u.T @ torch.diag(share) @ u for u, share in (retain, forget))
    expected = weight @ (torch.eye(4) - p_f @ (torch.eye(4) - p_r)).T
    assert torch.allclose(project(weight, retain, forget), expected, atol=1e-5)


def test_delete():
    assert loss(DELETE, [[2.0, 1, 0]], [[2.0, 1, 0]]) == 1.09434


def test_cola():
    features = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    assert near(contrastive(features, torch.tensor([0, 0, 1]), 1), 0.31326)
