"""Membership scores, one per row. Higher means "member". References come one per first axis."""

import numpy as np
import torch
from scipy.special import log_softmax, ndtri
from scipy.stats import rankdata

from .arrays import Undefined
from .references import Moments

Scores = np.ndarray | Moments


def logit_margin(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """φ = ln(p / (1 − p)) of the true class, from logits, because probabilities saturate."""
    rows, rivals = np.arange(len(labels)), logits.astype(np.float64)
    rivals[rows, labels] = -np.inf
    return logits[rows, labels] - torch.from_numpy(rivals).logsumexp(1).numpy()


def log_confidence(margins: np.ndarray) -> np.ndarray:
    """ln p of the true class: minus the loss. Loss, confidence and margin share one ROC."""
    return -np.logaddexp(0, -margins)


def entropy(logits: np.ndarray) -> np.ndarray:
    """Higher means non-member."""
    log_p = log_softmax(logits.astype(np.float64), axis=1)
    return -(np.exp(log_p) * log_p).sum(1)


def modified_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Song and Mittal's entropy, which knows the label. Higher means non-member."""
    rows, log_p = np.arange(len(labels)), log_softmax(logits.astype(np.float64), axis=1)
    rest = -np.expm1(log_p)
    terms = np.exp(log_p) * np.log(np.maximum(rest, 1e-30))
    terms[rows, labels] = (rest * log_p)[rows, labels]
    return -terms.sum(1)


def confidence(margins: np.ndarray) -> np.ndarray:
    return np.exp(log_confidence(margins))


def rmia_log_ratio(margins: np.ndarray, out: np.ndarray, a: float = 0.3) -> np.ndarray:
    """ln ρ of offline RMIA. `out` holds the margins of models that never saw the rows."""
    return rmia_from_confidence(margins, confidence(out), a)


def rmia_from_confidence(margins: np.ndarray, out: Scores, a: float = 0.3) -> np.ndarray:
    return log_confidence(margins) - np.log(((1 + a) * _need(out, 1).mean + 1 - a) / 2)


def share_beaten(scores: np.ndarray, population: np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """RMIA's own score: the share of the population that each log ratio beats γ times over."""
    return np.searchsorted(np.sort(population), scores - np.log(gamma)) / len(population)


def lira_offline(margins: np.ndarray, out: Scores) -> np.ndarray:
    """How many standard deviations each margin lies above the references'."""
    return (margins - _need(out, 2).mean) / _spread(out)


def lira_online(margins: np.ndarray, inside: np.ndarray, out: np.ndarray) -> np.ndarray:
    """ln N(φ; in) − ln N(φ; out). With unlearned models on both sides, this is U-LiRA."""
    inner, outer = (
        -np.square(lira_offline(margins, s)) / 2 - np.log(_spread(s)) for s in (inside, out)
    )
    return inner - outer


def normal_scores(margins: np.ndarray) -> np.ndarray:
    """Ranks on a normal scale. No rescaling of a model's confidence can change them much."""
    return ndtri((rankdata(margins) - 0.5) / len(margins))


def without_gaps(margins: np.ndarray) -> np.ndarray:
    """In the same order, with wide gaps closed.

    A probability of 0 or 1 gives an arbitrary margin, and a few of those would outweigh the rest.
    """
    values, places = np.unique(margins, return_inverse=True)
    widest = np.ptp(np.quantile(np.unique(values.round(3)), [0.25, 0.75])) / 2
    closed = np.r_[0, np.minimum(np.diff(values), widest or np.inf).cumsum()]
    nearest = np.abs(values).argmin()
    return (closed - closed[nearest] + values[nearest])[places]


def calibrated_margin(own: np.ndarray, references: Scores) -> np.ndarray:
    """e: how far a row ranks above its place in the references. Both hold normal scores."""
    return own - _need(references, 1).mean


def differencing(before: np.ndarray, after: np.ndarray, unseen: slice) -> np.ndarray:
    """How far each old margin lies above what the new one predicts, going by the unseen rows."""
    before, after = without_gaps(before), without_gaps(after)
    centred = after[unseen] - after[unseen].mean()
    return before - after * (centred @ before[unseen]) / max(centred @ centred, 1e-12)


def _spread(margins: Scores) -> np.ndarray:
    """Per row with 64 models or more. With fewer, one value for all rows is more reliable."""
    found = _need(margins, 2)
    variance = found.squares / (found.count - 1)
    return np.sqrt(np.maximum(variance if found.count >= 64 else variance.mean(), 1e-12))


def _need(references: Scores, count: int) -> Moments:
    if (found := Moments.of(references)).count < count:
        raise Undefined(f"this attack needs {count} or more reference models")
    return found
