"""Plot the smallest trace that an audit detects, by the number of records.

Random subsets of one removal of 300 records stand in for the smaller requests.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.ticker import NullLocator, PercentFormatter, ScalarFormatter
from scipy import stats
from trials import Trial

from vestige.auditing.attacks import without_gaps
from vestige.auditing.findings import ALPHA, FILTER_TESTS
from vestige.auditing.matched_filter import MatchedFilter
from vestige.auditing.trace import aligned
from vestige.datamodules.eval_sets import eval_set_of
from vestige.evaluation.observe import observe
from vestige.reporting.style import STYLE, legend, panels

SHOWN = "Location-30", "MNIST", "CIFAR-10", "CIFAR-10 at 16 px, conv", "Adult"
SIZES, DRAWS, POWER = (1, 2, 5, 10, 20, 50, 100, 300), 30, 0.8
# The trace's part of the error rate, beside the other filter tests and five attacks.
LEVEL = ALPHA * FILTER_TESTS[0].weight / (sum(test.weight for test in FILTER_TESTS) + 5)


def detectable(trial):
    data, rng = trial.data, np.random.default_rng(trial.seed)
    eval_set = eval_set_of(data, "audit")
    count = len(data.rows.forget)
    models = [trial.originals[0], trial.retrain, *trial.references(6)]
    outputs, labels = (
        [observe(model, data, eval_set, None) for model in models],
        eval_set.labels[eval_set.traced],
    )
    margins = np.array([without_gaps(aligned(eval_set, one, outputs[2:])) for one in outputs])

    def one(size):
        at = np.r_[rng.choice(count, size, False), count : len(labels)]
        found = MatchedFilter(margins[2:, at], labels[at], at, size)
        original, retrain = (found.total(found.deviation(own)) for own in margins[:2, at])
        needed = stats.t.ppf([1 - LEVEL / 2, POWER], retrain.freedom).sum() * retrain.error
        return needed / original.gap if original.gap > 0 else np.inf

    return [np.median([one(size) for _ in range(DRAWS)]) for size in SIZES]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the datasets.")
    parser.add_argument("out", type=Path, help="The PNG file to write.")
    args = parser.parse_args()
    with rc_context(STYLE):
        figure, (ax,) = panels(1, height=3.6)
        for task in SHOWN:
            shares = detectable(Trial(args.data, task, SIZES[-1], False, 2000))
            print(task, *(f"{share:.2f}" for share in shares))
            ax.plot(SIZES, shares, "o-", ms=3, gid=task)
        ax.axhline(1, color="#222222", ls=":", gid="the original")
        ax.set(xscale="log", yscale="log", ylim=(0.04, 12), xlabel="Forgotten records")
        ax.set(
            xticks=SIZES, yticks=[0.05, 0.1, 0.25, 0.5, 1, 2, 5], ylabel="Smallest detectable trace"
        )
        for axis, formatter in ((ax.xaxis, ScalarFormatter()), (ax.yaxis, PercentFormatter(1, 0))):
            axis.set_major_formatter(formatter)
            axis.set_minor_locator(NullLocator())
        legend(figure, [ax])
        figure.savefig(args.out, dpi=110)


if __name__ == "__main__":
    main()
