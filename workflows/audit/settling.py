"""Give each candidate its null, and add references while they may settle a verdict."""

import sys
from functools import partial
from typing import Any

from ...auditing import Outputs
from ...auditing.comparison import MIN_REFERENCES
from ...core.errors import InputError, RunError
from ...evaluation.auditor import Auditor
from ...evaluation.case import Case
from ...evaluation.judging import is_open
from ...evaluation.references import Networks, Reference, references
from ...evaluation.replay import Replay

Looks = list[tuple[int, float]]


def announce(case: Case, looks: Looks, trainer: dict[str, Any]) -> None:
    counts, replays = [count for count, _ in looks], _blind_methods(case, trainer)
    cost = f"at most {counts[-1]} retrains"
    if seconds := case.retrain_seconds():
        runs = (c.run for c in case.candidates if c.run and c.name in replays)
        total = counts[-1] * (seconds + sum(run.manifest.cost.seconds or 0 for run in runs))
        cost += f", or about {f'{total / 60:.0f} minutes' if total > 120 else f'{total:.0f} s'}"
    steps = ", then ".join(map(str, counts))
    print(f"Using {steps} references, until every verdict is settled: {cost}.", file=sys.stderr)


def settle(
    case: Case, auditor: Auditor, outputs: dict[str, Outputs], looks: Looks, trainer: dict[str, Any]
) -> list[Reference]:
    """The references of the look that it ends at."""
    replays = _blind_methods(case, trainer)
    for count, alpha in looks:
        retrains = references(case.recipe, case.data, count, trainer)
        auditor.look_again(Networks(retrains), alpha)
        for name, replay in list(replays.items()) if count >= MIN_REFERENCES else ():
            peers = outputs[name].peers
            try:
                auditor.score(partial(replay.on_reference, auditor.references, case.data), peers)
            except (InputError, RunError):
                # The method fails on a reference, so the plain ones serve.
                peers.clear()
                del replays[name]
        last = count == looks[-1][0]
        if last or not any(is_open(c.network, outputs[c.name], auditor) for c in case.candidates):
            break
    return retrains


def _blind_methods(case: Case, trainer: dict[str, Any]) -> dict[str, Replay]:
    replays = {
        c.name: Replay.of(case.recipe, c.run.manifest, trainer)
        for c in case.candidates
        if c.run and c.run.manifest.status == "done" and c.run.manifest.changed
    }
    testable = len(case.data.rows.forget) > 0
    return {name: replay for name, replay in replays.items() if testable and replay.is_blind}
