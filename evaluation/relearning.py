"""The relearning attack: what comes back after a brief fine-tune."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor, nn
from torch.nn import functional as F

from ..auditing import EvalSet
from ..auditing.attacks import logit_margin
from ..auditing.trace import RELEARNED
from ..core.progress import Progress
from ..datamodules import DataModule, Loader, Pass
from ..datamodules.sampling import per_class, sample
from ..networks.frozen import in_training
from ..networks.running import copy_of, device_of, forward
from .observe import logits_of

RATE = 1e-4
SMALLEST_BATCH, BATCH_SIZE = 8, 64
RETAINED_ROWS = 500
EXAMPLES_PER_CLASS = 5
SCORED_EPOCHS = (2, 5, 10)
MOST_SCORED = {"classes": 700, "records": 5000}
FEWEST_OTHERS = 200
# Of the rows that the recipe's training goes through.
SHARE_OF_TRAINING = 0.025


@dataclass(frozen=True)
class Effort:
    """The same for every model of an audit.

    Attributes:
        batch_size: A cheap recipe gets as many steps as any, with fewer rows in each.
        fixed: The weights that the recipe never trains. A model that changed one trains it too.
    """

    batch_size: int = BATCH_SIZE
    fixed: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, rows_trained: float | None, references: Sequence[nn.Module]) -> Self:
        """`rows_trained` counts a row once for each epoch."""
        whole = RETAINED_ROWS * max(SCORED_EPOCHS)
        size = BATCH_SIZE * SHARE_OF_TRAINING * (rows_trained or np.inf) / whole
        first = references[0]
        fixed = {name: w.detach() for name, w in first.named_parameters() if not w.requires_grad}
        return cls(
            int(np.clip(size, SMALLEST_BATCH, BATCH_SIZE)), fixed and _same(fixed, references[1])
        )


def relearn(
    network: nn.Module, data: DataModule, eval_set: EvalSet, effort: Effort
) -> dict[str, np.ndarray]:
    """Scores of a fine-tuned copy, for each scored epoch and row of the set; NaN for the others.

    For records, the copy trains on retained rows, a score says whether it is right, and its last
    margins come too. For classes it also gets five examples of each, and a score is the log-odds
    of those classes. Every model gets the same batches.
    """
    data = data.for_network(network)
    records, most = data.records, MOST_SCORED[data.rows.kind]
    rows = sample(records, data.rows.retain, RETAINED_ROWS, "relearn")
    sides = np.concatenate([eval_set.forget, eval_set.monitored]), eval_set.unseen
    if eval_set.classes:
        copies = max(1, round(len(rows) / len(np.unique(records.y[rows])) / EXAMPLES_PER_CLASS))
        examples = per_class(records, data.rows.forget, EXAMPLES_PER_CLASS, "relearn")
        rows = np.concatenate([rows, examples.repeat(copies)])
        others = max(most * effort.batch_size // BATCH_SIZE, FEWEST_OTHERS)
        target = eval_set.probe_target
        sides = np.flatnonzero(target), np.flatnonzero(~target)[:others]
    scored = np.concatenate([side[:most] for side in sides])

    student, device = copy_of(network), device_of(network)
    fixed = _same(effort.fixed, student)
    weights = [w.requires_grad_() for name, w in student.named_parameters() if name not in fixed]
    optimizer = torch.optim.Adam(weights, RATE, fused=device.type in ("cpu", "cuda"))
    scores = np.full((len(SCORED_EPOCHS), len(eval_set.rows)), np.nan)
    steps = len(Pass(rows, BATCH_SIZE).sizes())
    with (
        data.sharing(student),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.enable_grad(),
    ):
        torch.manual_seed(0)
        for epoch in Progress(range(1, max(SCORED_EPOCHS) + 1), "Relearning", unit=" epochs"):
            student = in_training(student) if len(rows) > 1 else student.eval()
            for x, y in islice(Loader(data, [Pass(rows, effort.batch_size)], device, epoch), steps):
                optimizer.zero_grad()
                F.cross_entropy(forward(student, x), y).backward()
                optimizer.step()
            if epoch in SCORED_EPOCHS:
                logits = logits_of(student, data, eval_set.rows[scored])
                scores[SCORED_EPOCHS.index(epoch), scored] = _score(
                    logits, eval_set.labels[scored], eval_set.classes
                )
    if eval_set.classes:
        return {"relearn": scores}
    margins = np.full(len(eval_set.rows), np.nan)
    margins[scored] = logit_margin(logits, eval_set.labels[scored])
    return {"relearn": scores, RELEARNED: margins}


def _same(weights: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Those that the network has too."""
    own = dict(network.named_parameters())
    return {
        name: w for name, w in weights.items() if name in own and own[name].equal(w.to(own[name]))
    }


def _score(logits: np.ndarray, labels: np.ndarray, classes: tuple[int, ...]) -> np.ndarray:
    if not classes:
        return logits.argmax(1) == labels
    return logsumexp(logits[:, classes], 1) - logsumexp(np.delete(logits, classes, 1), 1)
