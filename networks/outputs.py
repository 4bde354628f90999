"""Find out how to read a network's output."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ..core.task import Task, part_with_scores, sums_to_one, tensors_in
from .running import call, evaluating, has_layers, set_task, task_of
from .taps import produces, weighted_layers


def find_task(network: nn.Module, x: Tensor, classes: int) -> None:
    """Note on the network where its scores are, and which activation it has applied to them."""
    if not has_layers(network):
        return
    with evaluating(network), torch.no_grad():
        output = call(network, x)
    known = task_of(network).known
    task = Task(part_with_scores(output, sum(known) if known else classes), None, known)
    scores = task.scores(output)
    if sums_to_one(scores):
        task = replace(task, activation="softmax")
    elif (scores.min() >= 0 and scores.max() <= 1) or (scores.shape[1] == 1 and scores.max() <= 0):
        layers = list(weighted_layers(network, x))[-3:]
        guesses = [
            task,
            replace(task, activation="sigmoid" if scores.min() >= 0 else "log_sigmoid"),
        ]
        task = next((t for t in guesses if any(produces(network, n, x, t) for n in layers)), task)
    set_task(network, _with_train_mode(task, network, x, scores))


def _with_train_mode(task: Task, network: nn.Module, x: Tensor, scores: Tensor) -> Task:
    """A `forward` may add auxiliary outputs in train mode, or leave out its softmax."""
    with evaluating(network), torch.no_grad():
        for layer in network.modules():
            # torch's own layers stay in eval mode, so that no statistics move.
            layer.training = not type(layer).__module__.startswith("torch.")
        output = call(network, x)
    parts = {
        k: v.view_as(scores) for k, v in tensors_in(output).items() if v.numel() == scores.numel()
    }
    if not parts:
        return task
    # Dropout may blur the match, and then the first is the usual place.
    logits = replace(task, part=None).logits(scores).softmax(1)
    plain = Task(known=task.known)
    alike = [
        k for k, v in parts.items() if torch.allclose(plain.logits(v).softmax(1), logits, atol=1e-5)
    ]
    key = next(iter(alike), task.part if task.part in parts else next(iter(parts)))
    own = parts[key]
    impossible = (
        not sums_to_one(own) if task.activation == "softmax" else own.min() * scores.min() < 0
    )
    bare = task.activation is not None and bool(alike or impossible)
    return replace(
        task, evaluation_only=bare, training_part=None if isinstance(output, Tensor) else key
    )
