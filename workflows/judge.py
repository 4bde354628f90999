"""References and a verdict for your own script, without run folders."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ..auditing import Undefined
from ..auditing.comparison import MIN_REFERENCES
from ..auditing.membership import attack_auc
from ..auditing.metrics import accuracy_metrics
from ..auditing.statistics import SIGNIFICANT, combine
from ..core.errors import InputError, RunError
from ..datamodules import DataModule
from ..evaluation.auditor import Auditor
from ..evaluation.judging import decide_on, earlier_auditors
from ..evaluation.quality import recipe_doubt
from ..evaluation.replay import is_blind
from ..evaluation.report import Judged
from ..evaluation.start import doubted, examine_start
from ..lightning_modules import Classifier, Unlearner
from ..lightning_modules.outcome import Outcome
from ..lightning_modules.refitting import as_before
from ..networks.notes import note, noted
from ..networks.outputs import find_task
from ..networks.running import copy_of, device_of
from ..recipes.trainers import device_for, fit, side_trainer, split_options
from ..store.hashing import derive_seed, digest
from ..store.manifest import Start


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
            note(network, start=start.plain(), rows=digest(data.rows.retain))
    return networks


def judge(
    network: nn.Module,
    data: DataModule,
    original: nn.Module,
    references: Sequence[nn.Module] = (),
    attest: str | None = None,
    method: Callable[[nn.Module], Unlearner] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A candidate's entry as in `report.json`: `verdict`, `reasons`, `tests` and `metrics`.

    `attest` states that references which you trained yourself never saw the forgotten rows,
    and nor did the weights that a `Retrain` started from. `method` builds the method that made
    `network` from `original`. If it reads no forgotten row, it is run on the references too.
    """
    if len(data.rows.forget) == 0:
        raise InputError("judge needs the request: pass data.forgetting(...).")
    original = as_before(original, data)
    for model in (network, original, *references):
        find_task(model, data.example_for(model), data.num_classes)
    auditor = Auditor(data, original, references, device=device_of(network), **options)
    outputs = auditor.observe(network)
    if method and len(references) >= MIN_REFERENCES:
        outputs = replace(outputs, descends=True)
        with torch.random.fork_rng([]):
            blind = is_blind(type(method(copy_of(original))))
        if blind:
            auditor.score(partial(_after, method, references, data), outputs.peers)
        auditor.original_is_plain = data.rows.history()[-2].before is None
    start = _start_of(auditor, attest)
    remedy = "Train the references as the original was trained."
    auditor.doubt(
        start.doubt.reason if start.doubt else None,
        recipe_doubt(auditor, original, data.rows.history()[-2], remedy),
    )
    earlier = earlier_auditors(auditor, [None] * (len(data.rows.history()) - 2))
    outcome = Outcome.of(network)
    # Nothing has examined what the user's `fresh` gives, unless it is plainly random.
    trusted = (outcome.random_start or bool(attest)) and not start.doubt
    exact = outcome.exact and trusted and outcome.rows == data.retained_hash()
    decision = decide_on(network, outputs, auditor, earlier, exact)
    rechecks = [Judged(**vars(judgement)).plain() for judgement in decision.earlier]
    about = {"start": start.basis, "twins": data.duplicates(), "earlier": rechecks}
    return decision.entry(**auditor.describe(outputs)).plain() | about


def _after(
    method: Callable[[nn.Module], Unlearner],
    references: Sequence[nn.Module],
    data: DataModule,
    number: int,
) -> nn.Module:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive_seed("replay", number))
        module = method(copy_of(references[number]))
        module.seed = derive_seed("replay", number)
        fit(side_trainer({}, f"reference {number + 1}"), module, data)
    return module.network.eval()


def _start_of(auditor: Auditor, attest: str | None) -> Start:
    """What `retrain_references` found, or else what the references themselves show."""
    if not auditor.references:
        return Start()
    if all(noted(r, "rows") == digest(auditor.data.rows.retain) for r in auditor.references):
        starts = [Start(**noted(reference, "start")) for reference in auditor.references]
        return next((start for start in starts if start.doubt), starts[0])
    if not _know_forgotten_rows(auditor):
        return Start()
    if attest:
        return Start(basis=f"That the references never saw the rows rests on the user: “{attest}”")
    return doubted(
        "The references themselves seem to know the forgotten rows, so they are no yardstick. "
        "Train them without those rows, from weights that never saw them. If you did, say how "
        "you know with attest='TEXT'."
    )


def _know_forgotten_rows(auditor: Auditor) -> bool:
    eval_set = auditor.eval_set
    if eval_set.classes:
        found = (accuracy_metrics(eval_set, r).get("accuracy/forget", 0) for r in auditor.retrains)
        return any(accuracy > 0.05 for accuracy in found)
    try:
        area = combine([attack_auc("loss", eval_set, r, ()) for r in auditor.retrains])
    except Undefined:
        return False
    return area.value - 0.5 > max(
        SIGNIFICANT * area.variance(eval_set.people) ** 0.5, 1 / area.rows
    )
