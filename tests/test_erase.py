import json
import shutil
import struct
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from deletions import (
    BUILT_IN,
    COLUMNS,
    FILES,
    OWN,
    customers,
    forget,
    request,
    save,
    start,
    without,
)
from helpers import ROOT, contents, mostly_slow, vestige

from vestige.store.run import Run

pytestmark = pytest.mark.usefixtures("here")
WORD, NUMBER = "zq-marker", 7654321.25
FORMS = [WORD.encode(), WORD.encode("utf-32-le"), str(NUMBER).encode(), struct.pack("<d", NUMBER)]


def marked():
    rows = customers()
    rows.loc[rows.customer_id == "c1", ["plan", "salary"]] = WORD, NUMBER
    return rows


def holding_the_marker():
    files = contents(Path("runs")) | contents(Path("cache")) | contents(Path("far"))
    return {str(path) for path, content in files.items() if any(form in content for form in FORMS)}


@pytest.mark.parametrize("training", [BUILT_IN, OWN])
def test_no_byte_of_a_forgotten_row_is_left(training, refused, capsys):
    rows = start(training, marked())
    forget(1, "c5")
    assert vestige("audit runs/1 --references 1 --html false --out far/away/report") == 0
    assert vestige(request(1, "c5").replace("runs/1", "runs/tries/other")) == 0
    rows.assign(age=rows.age + 1).to_csv("tried.csv", index=False)
    refused(request(2, "nobody"), "--data.path tried.csv")
    forget(2, "c1")
    assert vestige("audit runs/2 --references 1 --html false --out runs/report") == 0
    Path("runs/0/notes.txt").write_text("mine")
    save(without(rows, "c1"))
    places = {name.rpartition("/")[0] for name in holding_the_marker()}
    assert {"runs/0", "runs/1", "runs/tries/other", "far/away/report"} <= places
    assert any(place.startswith("cache") for place in places)

    before = contents(Path())
    assert vestige("erase runs/2") == 0
    assert "--yes" in capsys.readouterr().out
    assert contents(Path()) == before
    assert vestige("erase runs/2 --yes") == 0
    assert holding_the_marker() == set()

    after = contents(Path())
    kept = ("ledger.jsonl", "receipt.json", "receipt.html", "notes.txt", "train.csv", "tried.csv")
    for path in before:
        if path.name in kept or (path.is_relative_to("runs/2") and path.name != "events.jsonl"):
            assert after[path] == before[path], path
    assert not Path("runs/report/records.csv").exists()
    assert list(Path("runs/report").glob("retrained*"))
    assert "was erased" in refused(request(1, "c9").replace("runs/1", "runs/again"))
    assert vestige("verify runs/2") == 0
    assert forget(3, "c7")["verdict"] == "exact"
    assert vestige("audit runs/3 --references 0 --html false --require exact --out last") == 0
    events = map(json.loads, Path("runs/3/ledger.jsonl").read_text().splitlines())
    assert [e.get("done", False) for e in events if e["event"] == "erase"] == [False, True]
    assert holding_the_marker() == set()


def test_later_models_and_those_of_others_are_left_alone(capsys, refused):
    start()
    assert vestige("train", COLUMNS, FILES, BUILT_IN, "--seed_everything 1 --out runs/second") == 0
    forget(1, "c1")
    forget(2, "c2")
    assert vestige(request(1, "c1").replace("runs/1", "runs/twin"), "--seed_everything 5") == 0
    shutil.copytree("runs/1", "runs/backup")
    Path("runs/app").mkdir()
    Path("runs/app/manifest.json").write_text("{}")
    assert "forgotten no one" in refused("erase runs/0 --yes")
    assert vestige("erase runs/1 --yes") == 0
    assert "runs/second, another model" in capsys.readouterr().out
    left = {path.parent.name for path in Path("runs").glob("*/weights.pt")}
    assert left == {"second", "1", "2", "twin", "backup"}


def test_nothing_goes_while_the_current_model_is_damaged(refused):
    start()
    forget(1, "c1")
    Path("runs/1/weights.pt").write_bytes(b"")
    assert "Restore it" in refused("erase runs/1 --yes")
    assert Path("runs/0/weights.pt").exists()


def test_a_manifest_cannot_aim_it_at_other_files():
    start()
    forget(1, "c1")
    file = Path("runs/0/manifest.json")
    files = ["../../train.csv", str(Path("held_out.csv").resolve()), "..", "link"]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"files": files}))
    Path("runs/0/link").symlink_to(Path.cwd())
    assert vestige("erase runs/1 --yes") == 0
    assert Path("train.csv").exists()
    assert Path("held_out.csv").exists()


def test_runs_of_format_1_can_be_continued_and_erased():
    shutil.copytree(ROOT / "tests" / "format-1" / "table", "runs")
    options = "--forget.fraction 0.1 --data.path runs/data.csv --out runs/new"
    assert vestige("unlearn --original runs/retrained", options) == 0
    assert len(Run.open("runs/new").ledger().requests) == 2
    assert vestige("erase runs/new --yes") == 0
    assert [path.parent.name for path in Path("runs").glob("*/preprocessing.json")] == ["new"]
    assert vestige("verify runs/new") == 0


WATCHERS = []


def hear(event, _):
    if event in ("os.rename", "os.remove", "os.rmdir") and WATCHERS:
        watcher = WATCHERS.pop()
        watcher()
        WATCHERS.append(watcher)


@contextmanager
def every_moment():
    """What a kill would leave in `runs`, just before each step that changes a file for good."""
    states = []
    WATCHERS.append(lambda: (now := contents(Path("runs"))) in states or states.append(now))
    sys.addaudithook(hear)
    try:
        yield states
    finally:
        WATCHERS.clear()


@pytest.mark.parametrize("training", mostly_slow([BUILT_IN, OWN], BUILT_IN))
def test_a_kill_at_any_moment_loses_no_entry_and_no_current_model(training):
    start(training, marked())
    forget(1, "c5")
    for command, current in ((request(2, "c1"), 1), ("erase runs/2 --yes", 2)):
        run = Run.open(f"runs/{current}")
        whole = {name: run.checked(name).read_bytes() for name in run.manifest.sha256}
        with every_moment() as states:
            assert vestige(command) == 0
        assert len(states) > 7
        model = Run.open("runs/2").manifest.weights
        for state in states:
            shutil.rmtree("runs")
            for path, content in state.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            assert {name: (run.path / name).read_bytes() for name in whole} == whole
            assert vestige(command) == 0
            last = Run.open("runs/2")
            assert [entry.named for entry in last.ledger().requests] == [["c5"], ["c1"]]
            assert last.manifest.weights == model
            assert current == 1 or holding_the_marker() == set()
    assert vestige("verify runs/2") == 0
