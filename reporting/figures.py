"""The figures of an audit report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from ..auditing import EvalSet, Outputs, Undefined
from ..auditing.membership import attack_roc
from ..auditing.regime import TOLERANCE
from ..core.forking import forked
from ..evaluation.report import Judged, Report, Scored
from .style import STYLE, Chart, colours, legend, panels

CURVES = {
    "classes": {
        "trace/share": "Trace",
        "accuracy/forget": "Accuracy on the class",
        "accuracy/test": "Test accuracy",
        "lpr/value": "Linear probe recovery",
    },
    "records": {
        "trace/share": "Trace",
        "accuracy/forget": "Accuracy on forgotten rows",
        "accuracy/test": "Test accuracy",
        "margin/auc": "Calibrated margin AUC",
        "mia/forget_accuracy": "Forest attack, forgotten rows",
        "mia/retain_accuracy": "Forest attack, retained rows",
        "rmia/auc": "RMIA AUC",
    },
}
TSNE_ROWS, TSNE_PANELS = 300, 8


@dataclass(frozen=True)
class Material:
    """What the figures are drawn from.

    Attributes:
        outputs: Of the original and the candidates.
        histories: Each candidate's metrics by epoch, on the monitor rows.
        levels: The retrain's metrics on the monitor rows.
    """

    report: Report
    eval_set: EvalSet
    outputs: dict[str, Outputs]
    retrains: Sequence[Outputs]
    histories: dict[str, list[dict[str, float]]]
    levels: dict[str, float]

    @property
    def entries(self) -> list[Judged]:
        everyone = self.report.controls + self.report.candidates
        return [entry for entry in everyone if entry.name in self.outputs]

    def models(self) -> list[tuple[str, Outputs, Sequence[Outputs]]]:
        """Each model with its references. One retrain stands for them all."""
        retrain = [("references", one, self.retrains[1:]) for one in self.retrains[:1]]
        return retrain + [(name, outputs, self.retrains) for name, outputs in self.outputs.items()]


def draw_all(material: Material) -> list[Chart]:
    by_class = (layer_profile, illusion, tsne)
    drawings = (curves, *(by_class if material.eval_set.classes else ()), roc_curves)
    with rc_context(STYLE):  # type: ignore[arg-type]
        return [chart for draw in drawings if (chart := draw(material))]


def curves(material: Material) -> Chart | None:
    histories = {name: rows for name, rows in material.histories.items() if rows}
    wanted = CURVES[material.report.request.kind]
    shown = [key for key in wanted if any(key in rows[0] for rows in histories.values())]
    if not shown:
        return None
    figure, axes = panels(len(shown), height=2.5)
    colour = colours(material.outputs)
    delivered = {entry.name: entry.epoch for entry in material.entries}
    for ax, key in zip(axes, shown, strict=True):
        if key in material.levels:
            ax.axhline(material.levels[key], color=colour["references"], ls="--", gid="references")
        for name, rows in histories.items():
            epochs, values = [r["epoch"] for r in rows], [r.get(key, np.nan) for r in rows]
            marked = [epoch == delivered[name] for epoch in epochs]
            ax.plot(epochs, values, "o-", color=colour[name], gid=name, markevery=marked)
        ax.set(title=wanted[key], xlabel="Epoch")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure, axes)
    caption = (
        "On rows that the verdict does not use, from the model before unlearning. "
        "A dot marks the delivered epoch."
    )
    return Chart("curves", "Epoch by epoch", caption, figure)


def roc_curves(material: Material) -> Chart | None:
    attacks = {"margin": "Calibrated margin", "rmia": "RMIA", "forest": "Forest"}
    lines: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = {}
    for attack, title in (attacks if material.retrains else {"loss": "Loss"}).items():
        for name, outputs, others in material.models():
            with suppress(Undefined, KeyError):
                curve = attack_roc(attack, material.eval_set, outputs, others)
                lines.setdefault(title, {})[name] = curve
    if not lines:
        return None
    figure, axes = panels(len(lines))
    colour = colours(material.outputs)
    floor = 10.0 ** -np.ceil(np.log10(max(len(material.eval_set.unseen_like_forget), 11)) - 0.5)
    for ax, (title, models) in zip(axes, lines.items(), strict=True):
        ax.plot([floor, 1], [floor, 1], color="#cccccc", ls=":", gid="chance")
        for name, curve in models.items():
            ax.step(*np.maximum(curve, floor / 2), where="post", color=colour[name], gid=name)
        ax.set(title=title, xscale="log", yscale="log", xlim=(floor, 1), ylim=(floor, 1.1))
        ax.set(xlabel="False positive rate", ylabel="True positive rate" * (ax is axes[0]))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_locator(NullLocator())
    legend(figure, axes)
    caption = (
        "Telling forgotten rows from unseen ones. A curve above a reference's is a leak, and so is "
        "one below it. The left edge shows the records that an attacker can be sure of."
    )
    return Chart("roc", "Membership attacks", caption, figure)


def layer_profile(material: Material) -> Chart | None:
    if not (layers := list(next(iter(material.outputs.values())).features)):
        return None
    tests = {"lpr/value": "Linear probe", "head_recovery": "New head", "knn": "Nearest neighbours"}
    figure, axes = panels(len(tests))
    colour, places = colours(material.outputs), np.arange(len(layers))

    def profile(entry: Scored, key: str) -> list[float]:
        return [entry.metrics.get(f"{key}/{layer}", np.nan) for layer in layers]

    for ax, (key, title) in zip(axes, tests.items(), strict=True):
        if retrains := [profile(entry, key) for entry in material.report.retrains]:
            band = np.min(retrains, 0), np.max(retrains, 0)
            ax.fill_between(places, *band, color=colour["references"], alpha=0.25, lw=0)
            ax.plot(np.mean(retrains, 0), "s--", color=colour["references"], ms=4, gid="references")
        for entry in material.entries:
            ax.plot(profile(entry, key), "o-", color=colour[entry.name], ms=4, gid=entry.name)
        ax.set_title(title)
        ax.set_xticks(places, layers, rotation=30, ha="right")
    legend(figure, axes)
    caption = "How well each layer still gives the class away. The band spans the references."
    return Chart("layers", "Layer by layer", caption, figure)


def illusion(material: Material) -> Chart | None:
    def point(entry: Scored) -> list[float]:
        return [entry.metrics.get(key, np.nan) for key in ("accuracy/forget", "lpr/gap")]

    if not any("lpr/gap" in entry.metrics for entry in material.entries):
        return None
    figure, (ax,) = panels(1, height=3.2)
    colour = colours(material.outputs)
    for entry in material.report.retrains:
        ax.plot(*point(entry), "x", color=colour["references"], gid="references")
    for entry in material.entries:
        ax.plot(*point(entry), "o", color=colour[entry.name], ms=7, gid=entry.name)
    mark_illusion(ax, "training")
    legend(figure, [ax])
    caption = (
        "In the shaded region a model no longer names the class, yet its features still hold it."
    )
    return Chart("illusion", "The forgetting illusion", caption, figure)


def mark_illusion(ax: Any, rows: str) -> None:
    top = max(ax.get_ylim()[1], 2 * TOLERANCE)
    ax.fill_between([-0.03, TOLERANCE], 0, top, color="#d62728", alpha=0.12, lw=0)
    ax.axhline(0, color="#cccccc", lw=1, zorder=0)
    ax.set(
        xlim=(-0.03, 1.03),
        xlabel=f"Accuracy on the forgotten class's {rows} rows",
        ylabel="LPR gap to retraining",
    )
    ax.set_ylim(top=top)


def tsne(material: Material) -> Chart | None:
    from sklearn.manifold import TSNE

    target = material.eval_set.probe_target
    forgotten = np.flatnonzero(target)[: TSNE_ROWS // 4]
    rows = np.concatenate([np.flatnonzero(~target)[: TSNE_ROWS - len(forgotten)], forgotten])
    if len(rows) < 20 or not all(outputs.features for outputs in material.outputs.values()):
        return None
    features = {
        name: outputs.embedding[rows] for name, outputs, _ in material.models()[:TSNE_PANELS]
    }
    features = {k: x for k, x in features.items() if np.isfinite(x).all() and np.ptp(x, 0).any()}
    if not features:
        return None
    figure, axes = panels(len(features), columns=4, height=2.4)
    layout = TSNE(perplexity=min(30, len(rows) / 4), max_iter=350, init="random", random_state=0)
    layouts = forked([partial(layout.fit_transform, x / abs(x).max()) for x in features.values()])
    for ax, name, points in zip(axes, features, layouts, strict=True):
        ax.scatter(
            points[:, 0], points[:, 1], s=7, lw=0, c=np.where(target[rows], "#d62728", "#a9bfd6")
        )
        ax.set(title=name[-28:], xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
    caption = (
        "t-SNE of held-out rows, with the forgotten class in red. It often clusters for a retrain "
        "too, so these pictures are no evidence."
    )
    return Chart("tsne", "The features", caption, figure)
