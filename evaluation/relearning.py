"""The relearning attack: what comes back after a brief fine-tune."""

import numpy as np
import torch
from scipy.special import logsumexp
from torch import nn
from torch.nn import functional as F

from ..auditing import EvalSet
from ..auditing.attacks import logit_margin
from ..auditing.trace import RELEARNED
from ..core.progress import Progress
from ..datamodules import DataModule, Loader, Pass
from ..datamodules.sampling import per_class, sample
from ..networks.running import copy_of, device_of, forward
from .observe import logits_of

RATE = 1e-4
BATCH_SIZE = 64
RETAINED_ROWS = 500
EXAMPLES_PER_CLASS = 5
SCORED_EPOCHS = (2, 5, 10)
MOST_SCORED = {"classes": 700, "records": 5000}
SCHEDULE = [RATE, BATCH_SIZE, RETAINED_ROWS, EXAMPLES_PER_CLASS, SCORED_EPOCHS, MOST_SCORED]


def relearn(network: nn.Module, data: DataModule, eval_set: EvalSet) -> dict[str, np.ndarray]:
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
        sides = np.flatnonzero(eval_set.probe_target), np.flatnonzero(~eval_set.probe_target)
    scored = np.concatenate([side[:most] for side in sides])

    student, device = copy_of(network).requires_grad_(), device_of(network)
    optimizer = torch.optim.Adam(student.parameters(), RATE, fused=device.type in ("cpu", "cuda"))
    scores = np.full((len(SCORED_EPOCHS), len(eval_set.rows)), np.nan)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(0)
        for epoch in Progress(range(1, max(SCORED_EPOCHS) + 1), "Relearning", unit=" epochs"):
            student.train(len(rows) > 1)
            for x, y in Loader(data, [Pass(rows, BATCH_SIZE)], device, epoch):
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


def _score(logits: np.ndarray, labels: np.ndarray, classes: tuple[int, ...]) -> np.ndarray:
    if not classes:
        return logits.argmax(1) == labels
    return logsumexp(logits[:, classes], 1) - logsumexp(np.delete(logits, classes, 1), 1)
