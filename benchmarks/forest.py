"""How the forest attack's accuracy grows with its training rows. Usage: forest.py DATA_FOLDER"""

import sys
from pathlib import Path

import numpy as np
from trials import Trial

from vestige.auditing import ForestAttack
from vestige.evaluation.observe import logits_of

TASKS = "Location-30", "CIFAR-10", "MNIST", "Adult"
ROWS = 500, 1000, 2000, 4000, 8000

print("| Data |", " | ".join(map(str, ROWS)), "|\n|---|" + "--:|" * len(ROWS))
for task in TASKS:
    trial, cells = Trial(Path(sys.argv[1]), task, 1, False, 0), []
    data, rng = trial.data, np.random.default_rng(0)
    # One half of each side teaches the forest, and the other scores it on the original.
    sides = [np.array_split(rng.permutation(s), 2) for s in (data.rows.retain, data.rows.unseen)]
    shadows = trial.references(5)
    known = [np.concatenate([logits_of(one, data, s[0]) for one in shadows]) for s in sides]
    members, others = (logits_of(trial.originals[0], data, s[1]) for s in sides)
    for rows in ROWS:
        forests = (
            ForestAttack.fit(*(rng.permutation(k)[: rows // 2] for k in known)) for _ in range(3)
        )
        hits = [
            (f.scores(members) > 0.5).mean() + (f.scores(others) <= 0.5).mean() for f in forests
        ]
        cells.append(f"{50 * np.mean(hits):.1f}")
    print(f"| {task} |", " | ".join(cells), "|", flush=True)
