"""Words and numbers that the terminal and the page share."""

from pathlib import Path
from statistics import mean, stdev

from ..auditing.comparison import MIN_ROWS
from ..core.errors import listing
from ..evaluation.report import Judged, Report
from ..store.ledger import Asked
from ..store.manifest import Quality

HEADLINES = {
    "exact": "exact",
    "consistent": "consistent with retraining",
    "residual": "traces remain",
    "inconclusive": "inconclusive",
}
TRACE = "trace/share"
SHOWN_NAMES = 20
ACCURACIES = {
    "accuracy/test": "Test acc.",
    "accuracy/retain": "Retain acc.",
    "accuracy/forget": "Forget acc.",
}
COLUMNS = {
    "classes": {
        **ACCURACIES,
        "lpr/value": "LPR",
        "lpr/gap": "LPR gap",
        "cka/original": "CKA orig.",
        "cka/retrained": "CKA retr.",
        "separability": "Sep.",
    },
    "records": {
        **ACCURACIES,
        "mia/forget_accuracy": "Forest forget",
        "mia/retain_accuracy": "Forest retain",
        "margin/auc": "Margin AUC",
        "rmia/auc": "RMIA AUC",
        "rmia/tpr_at_1pct": "RMIA TPR@1%",
    },
}


def columns_for(kind: str, metric: str | None) -> dict[str, str]:
    own = {f"{metric}/test": f"Test {metric.replace('_', ' ')}"} if metric else {}
    return {TRACE: "Trace"} | own | COLUMNS[kind]


def number(value: float | None, name: str = "") -> str:
    """Gaps carry their sign, and traces are in per cent."""
    if value is None or value != value:
        return "–"
    if name.startswith(("trace/share", "trace/low", "trace/high")):
        return f"{round(100 * value)}%"
    return f"{round(value, 3) + 0.0:+.3f}" if "/gap" in name else f"{value:.3f}"


def unsigned(name: str) -> str:
    """The name under which `number` shows a metric's spread."""
    return name.replace("/gap", "")


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def over_retrains(report: Report) -> tuple[dict[str, float], dict[str, float]]:
    """The mean and the standard deviation of each metric that all the retrains have."""
    each = [entry.metrics for entry in report.retrains]
    shared = {
        k: [m[k] for m in each] for k in (each[0] if each else ()) if all(k in m for m in each)
    }
    spread = {k: stdev(values) for k, values in shared.items() if len(values) > 1}
    return {k: mean(values) for k, values in shared.items()}, spread


def asked(request: Asked) -> str:
    rows = f"{request.rows:,} of the {request.training_rows:,} training records"
    if request.validation_rows:
        rows += f", and {counted(request.validation_rows, 'validation record')}"
    if names := request.class_names:
        return f"Forget the class{'es' * (len(names) > 1)} {listing(names)}: {rows}."
    if request.groups is not None:
        text = f"Forget {counted(request.people or 0, 'person', 'people')}: {rows}."
    else:
        ways = {"fraction": "drawn at random", "riskiest": "the most exposed", "ids": "named by id"}
        how = next((ways[way] for way in ways if getattr(request, way)), "as fixed by the dataset")
        text = f"Forget {rows}, {how}."
        if request.ids and request.people:
            text += " Other records of the same people stay."
    if others := request.not_in_training:
        text += f" Also named, with no row in this model: {listing(others)}."
    return text


def duplicates_warning(twins: dict[str, list[str]]) -> str:
    pairs = listing((f"{row} = {copies[0]}" for row, copies in twins.items()), 3)
    return (
        f"An exact copy of {counted(len(twins), 'forgotten record')} stays in the training data, "
        f"so even a retrain knows the content: {pairs}."
    )


def headline(entry: Judged, report: Report) -> str:
    """A test's finding is a trace only if the references are sound and the model could hold one."""
    if entry.verdict == "residual" and not _is_trace(entry, report):
        return "differs from the references"
    return HEADLINES[entry.verdict]


def remaining(entry: Judged) -> str | None:
    """The trace in words. A retrain holds none, so its reading is only noise."""
    if entry.trace is None or entry.exact:
        return None
    share, low, high = (
        round(100 * v) for v in (entry.trace.share, entry.trace.low, entry.trace.high)
    )
    if share >= 0:
        return f"{share}% of the trace remains ({low} to {high}%)."
    return f"The trace reads {share}% ({low} to {high}%), where a retrain's is about 0."


def standing_out(entry: Judged, report: Report) -> str | None:
    if not entry.exposed:
        return None
    who = "People" if report.request.has_people else "Records"
    return f"{who} that stand out on their own: {listing(entry.exposed, SHOWN_NAMES)}."


def differencing(entry: Judged, report: Report) -> str | None:
    """No part of the verdict: a retrain gives this away too."""
    area = entry.metrics.get("differencing/auc")
    few = report.request.audited_rows < MIN_ROWS
    if area is None or few or report.request.kind == "classes" or not entry.changed:
        return None
    alone = report.controls[0].metrics.get("loss/auc", 0.5)
    found = entry.metrics.get("differencing/tpr_at_1pct")
    sure = "" if found is None else f", and finds {found:.0%} of them at 1% false positives"
    return (
        f"Someone who holds both the old and this model tells deleted records from unseen ones "
        f"with an AUC of {area:.2f}{sure}. The old model alone gives {alone:.2f}, and chance 0.5."
    )


def what_was_done(entry: Judged) -> str:
    if not entry.method:
        return "weights that were made outside Vestige, which cannot know what they were tuned on."
    name = entry.method["class_path"].rpartition(".")[2]
    if entry.status == "diverged":
        return f"the method {name} was run, and it failed. {entry.stop_reason}"
    if entry.exact:
        return "a new model was trained from the start, without these records."
    return f"the method {name} was run."


def meaning(entry: Judged, report: Report) -> str:
    """What the verdict means for the request."""
    if entry.verdict == "consistent":
        return "These tests could not tell this model from one that never saw these records."
    if entry.exact:
        return "This model was trained without these records, so it holds no trace of them."
    if entry.verdict == "residual":
        found = (
            "The data shows in this model."
            if _is_trace(entry, report)
            else "A test sets this model apart, but the references are in doubt."
        )
        return f"{found} Do not treat the request as met."
    return "This audit does not show that the data was forgotten."


def about_retrained(report: Report) -> str:
    """The advice on `retrained.pt`, which an audit writes only when its recipe is not in doubt."""
    if report.doubts:
        return "No retrained model is offered, because the way that they were made is in doubt."
    text = (
        f"One of the references is saved beside this report as {Path(str(report.retrained)).name}."
    )
    if report.twins:
        text += " It was trained without these records, but with the copies of them that stay."
    elif report.start:
        text += (
            " It was trained without these records. Given the above on how it was made, "
            "deploying it meets the request."
        )
    else:
        text += " It never saw these records, so deploying it meets the request exactly."
    return text + " It needs the preprocessing.json next to it." * bool(report.preprocessing)


def _is_trace(entry: Judged, report: Report) -> bool:
    certain = any(fault.verdict == "residual" for fault in entry.faults)
    return certain or not report.doubts


def shortfall(quality: dict[str, Quality], method: str) -> str | None:
    """`method` is a name, or a class path."""
    figures = [
        f"its held-out {name.replace('_', ' ')} is {one.after:.3f}, and was {one.before:.3f}"
        for name, one in quality.items()
        if one.falls_short
    ]
    if not figures:
        return None
    name, found = method.rpartition(".")[2], "; ".join(figures)
    if name == "Retrain":
        return (
            f"This retrain falls short of the model that it replaces: {found}. Check that the "
            "recipe trains as you did, before you deploy it."
        )
    what = "This model falls short of the one that it replaces"
    if any(one.wrecked for one in quality.values()):
        what = f"{name} wrecked the model"
    remedy = "Use --model Retrain, which follows the recipe in full, its loss included."
    more = " More --model.sweeps may do, if that is plain cross-entropy." * (name == "FastRetrain")
    return f"{what}: {found}. {remedy}{more}"


def shortfall_of(entry: Judged) -> str | None:
    return shortfall(entry.quality, entry.method["class_path"]) if entry.method else None


def figures_of(values: dict[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in values.items())
