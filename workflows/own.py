"""References and a verdict for your own script, without run folders."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from ..auditing import Undefined
from ..auditing.membership import attack_auc
from ..auditing.metrics import accuracy_metrics
from ..auditing.statistics import combine
from ..datamodules import DataModule
from ..lightning_modules import Classifier
from ..lightning_modules.refitting import as_before
from ..networks.notes import note, noted
from ..networks.outputs import require_logits
from ..networks.taps import device_of
from ..store.errors import InputError, RunError
from ..store.hashing import derive_seed, digest
from .examination import Examination
from .judging import earlier_examinations, recipe_doubt, verdict_on
from .start import SIGNIFICANT, Start, examine_start
from .trainers import device_for, fit, side_trainer, split_options


def retrain_references(
    fresh: Callable[[], nn.Module],
    data: DataModule,
    count: int = 6,
    trainer: dict[str, Any] | None = None,
    attest: str | None = None,
    **recipe: Any,
) -> list[nn.Module]:
    """Train new networks on the retain set of `data`. `recipe` holds options of `Classifier`.

    `attest` states why starting weights that know the task cannot have seen the forgotten rows.
    """
    recipe, trainer, _ = split_options(recipe, trainer or {})

    def seeded(seed: int) -> nn.Module:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            return fresh()

    networks = []
    for number in range(count):
        seed = derive_seed("reference", number)
        module = Classifier(seeded(seed), seed=seed, **recipe)
        with torch.random.fork_rng([]):
            fit(side_trainer(trainer, f"Reference {number + 1}/{count}"), module, data)
        if module.diverged:
            raise RunError("A reference diverged, so the recipe is unstable. Lower its rate.")
        networks.append(module.network.eval())
    if len(set(map(id, networks))) < count:
        raise InputError(
            "fresh returned the same network twice. It must build a new one each time."
        )
    if networks:
        start = examine_start(seeded, data, networks[0], device_for(trainer), attest)
        for network in networks:
            note(network, start=asdict(start), rows=digest(data.rows.retain))
    return networks


def judge(
    network: nn.Module,
    data: DataModule,
    original: nn.Module,
    references: Sequence[nn.Module] = (),
    attest: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A candidate's entry as in `report.json`: `verdict`, `reasons`, `tests` and `metrics`.

    `attest` states that references which you trained yourself never saw the forgotten rows.
    """
    if len(data.rows.forget) == 0:
        raise InputError("judge needs the request: pass data.forgetting(...).")
    original = as_before(original, data)
    for model in (network, original, *references):
        require_logits(model, data.example_for(model))
    exam = Examination(data, original, references, device=device_of(network), **options)
    outputs = exam.observe(network)
    start = _start_of(exam, attest)
    remedy = "Train the references as the original was trained."
    exam.doubt(start.doubt, recipe_doubt(exam, original, data.rows.history()[-2], remedy))
    earlier = earlier_examinations(exam, [None] * (len(data.rows.history()) - 2))
    about = {"start": start.basis, "twins": data.twins()}
    return verdict_on(network, outputs, exam, earlier) | exam.describe(outputs) | about


def _start_of(exam: Examination, attest: str | None) -> Start:
    """What `retrain_references` found, or else what the references themselves show."""
    if not exam.references:
        return Start()
    if all(noted(r, "rows") == digest(exam.data.rows.retain) for r in exam.references):
        starts = [Start(**noted(reference, "start")) for reference in exam.references]
        return next((start for start in starts if start.doubt), starts[0])
    if not _know_forgotten_rows(exam):
        return Start()
    if attest:
        return Start(basis=f"That the references never saw the rows rests on the user: “{attest}”")
    return Start(
        "The references themselves seem to know the forgotten rows, so they are no yardstick. "
        "Train them without those rows, from weights that never saw them. If you did, say how "
        "you know with attest='TEXT'."
    )


def _know_forgotten_rows(exam: Examination) -> bool:
    panel = exam.panel
    if panel.classes:
        found = (accuracy_metrics(panel, r).get("accuracy/forget", 0) for r in exam.retrains)
        return any(accuracy > 0.05 for accuracy in found)
    try:
        area = combine([attack_auc("loss", panel, r, ()) for r in exam.retrains])
    except Undefined:
        return False
    return area.value - 0.5 > max(SIGNIFICANT * area.variance(panel.people) ** 0.5, 1 / area.rows)
