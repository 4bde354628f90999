import json
import os
import signal
import sys
import threading
import time
from functools import partial
from multiprocessing import get_context

import psutil
import pytest
import torch
from helpers import vestige

from vestige.core import forking
from vestige.core.forking import forked
from vestige.evaluation.grid import Grid
from vestige.evaluation.repeating import threads
from vestige.lightning_modules import FineTune
from vestige.networks import prefix
from vestige.workflows import verify
from vestige.workflows.study import study

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.accelerator.is_available(), reason="it never forks here"
)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    # The threads of pytest's workers hold nothing that a job needs.
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.setattr(forking, "room", lambda: 2)
    with threads(2):
        yield


def where(jobs, **options):
    return [pid == os.getpid() for pid in forked([os.getpid] * jobs, **options)]


def test_jobs_leave_this_process_only_when_that_is_allowed_and_safe(monkeypatch):
    assert where(3) == [False] * 3
    assert where(3, here=1) == [True, False, False]
    assert where(3, allowed=False) == [True] * 3
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    assert where(3) == [True] * 3


def test_results_keep_their_order_and_copies_can_use_threads():
    def job(k):
        time.sleep(0.05 * (k == 0))
        return torch.full((2**20,), float(k)).sum(), torch.get_num_threads()

    with threads(4):
        job(1)
        assert list(forked([partial(job, k) for k in range(4)])) == [
            (k * 2**20, 2) for k in range(4)
        ]


def test_what_fails_or_dies_in_a_copy_runs_here():
    own = os.getpid()

    def dies():
        return os.getpid() == own or os.kill(os.getpid(), signal.SIGKILL)

    assert list(forked([dies, lambda: 2, dies])) == [True, 2, True]
    with pytest.raises(ZeroDivisionError):
        list(forked([lambda: 1, lambda: 1 / 0]))


def test_copies_end_with_a_parent_that_is_killed():
    parent = get_context("fork").Process(target=lambda: list(forked([partial(time.sleep, 60)] * 2)))
    parent.start()
    while len(copies := psutil.Process(parent.pid).children()) < 2:
        time.sleep(0.02)
    parent.kill()
    _, left = psutil.wait_procs(copies, 5)
    assert all(copy.status() == psutil.STATUS_ZOMBIE for copy in left)


class Broken(FineTune):
    def loss(self, batch):
        raise KeyError("typo")


def test_a_study_and_its_audit_give_the_same_results_in_copies(here, monkeypatch):
    original = {"config": "digits", "model": {"epochs": 3}, "network": {"hidden": [16]}}
    grid = Grid(
        originals={"digits": original},
        requests={"eight": {"classes": [8]}},
        methods={
            "DELETE": {"lr": 0.01, "epochs": 1},
            "FineTune": {"lr": 0.01, "epochs": 1},
            "broken": {"model": f"{__name__}.Broken", "lr": 0.01},
            "Retrain": {"curves": "accuracy"},
        },
        references=3,
        curves="accuracy",
    )
    monkeypatch.setattr("vestige.reporting.study.render", lambda *_, **__: None)
    pools, submit = [], forking._submit
    monkeypatch.setattr(forking, "_submit", lambda *args: pools.append(1) or submit(*args))
    assert [f["error"] for f in study(grid, "apart")["failures"]] == ["KeyError('typo')"]
    assert len(pools) >= 4
    assert verify("apart/digits/seed-0/eight/Retrain").result == "match"

    monkeypatch.setenv("VESTIGE_CACHE", str(here / "other"))
    with threads(1):
        monkeypatch.setattr(forking, "room", lambda: 1)
        study(grid, "together")
    apart, together = (
        json.loads(next((here / name).rglob("report.json")).read_text())
        for name in ("apart", "together")
    )
    for kind in ("candidates", "controls", "retrains"):
        for one, other in zip(apart[kind], together[kind], strict=True):
            assert one.get("verdict") == other.get("verdict")
            assert one["metrics"] == pytest.approx(other["metrics"], abs=0.03)


def test_an_audit_runs_frozen_layers_in_no_further_process(here, monkeypatch):
    training = "--config digits --network SixConv --network.channels [16,32] --model.epochs 1"
    assert vestige("train", training, "--freeze [stages] --attest random --out a") == 0
    assert vestige("unlearn --original a --forget.fraction 0.02 --out b") == 0
    run = prefix.Shortcut.run
    monkeypatch.setattr(
        prefix.Shortcut,
        "run",
        lambda *args, **more: (here / f"{os.getpid()}.ran").touch() or run(*args, **more),
    )
    assert vestige("audit b --html false --references 3 --out c") == 0
    assert [file.stem for file in here.glob("*.ran")] == [str(os.getpid())]
