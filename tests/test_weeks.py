"""Requests that keep coming, on data that changes."""

import importlib
import json
from pathlib import Path

import numpy as np
import own_recipes
import pandas as pd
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
    statuses,
    without,
)
from helpers import ROOT, manifest, report, same, vestige, weights
from hypothesis import given
from hypothesis import strategies as st

from vestige.datamodules import InMemory, Request
from vestige.datamodules.answer import answer, resolve
from vestige.datamodules.matching import Matching
from vestige.datamodules.snapshot import Snapshot
from vestige.recipes.trained import Trained

pytestmark = pytest.mark.usefixtures("here")


def trained_on():
    return set(own_recipes.FITTED[-1].customer_id)


@pytest.mark.parametrize(("training", "file"), [(BUILT_IN, "weights.pt"), (OWN, "model.joblib")])
def test_some_weeks_end_in_the_model_that_a_fresh_start_gives(training, file, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    ledger = b""
    for number, week in enumerate(
        importlib.import_module("weeks").simulate(customers(), training, 5, 6), 1
    ):
        assert week.receipt["verdict"] == "exact"
        assert set(week.receipt["changes"]["returned"]) == week.returned
        assert vestige(f"verify runs/week{number}") == 0
        before, ledger = ledger, Path(f"runs/week{number}/ledger.jsonl").read_bytes()
        assert ledger.startswith(before)
        assert ledger.count(b"\n") == number
    last, first = (Path(run, file).read_bytes() for run in ("runs/week5", "runs/week0"))
    assert first != last == Path("runs/afresh", file).read_bytes()


def test_each_name_gets_a_status_and_one_training_serves_them_all(refused):
    rows = start(OWN)
    forget(1, "c1")
    save(
        pd.concat(
            [without(rows, "c1", "c2"), rows[:3].assign(row_id=list("xyz"), customer_id="new")]
        )
    )
    names = "c1", "c2", "c3", "c170", "new", "nobody"
    assert "--forget.allow_unknown" in refused(request(2, *names))
    own_recipes.FITTED.clear()
    assert statuses(forget(2, *names, options="--forget.allow_unknown true")) == {
        "c1": "already removed",
        "c2": "removed",
        "c3": "removed",
        "c170": "never trained on",
        "new": "never trained on",
        "nobody": "not found",
    }
    assert len(own_recipes.FITTED) == 1
    assert trained_on() == set(rows.customer_id) - set(names)

    back = rows[:6].assign(row_id=list("uvwxyz"), customer_id=["nobody", "C3 "] * 3)
    save(pd.concat([rows, back]))
    found = forget(3, "c171")
    assert found["changes"]["returned"] == ["C3", "c1", "c170", "c2", "c3", "nobody"]
    assert (found["verdict"], found["request"]["rows"]) == ("exact", 0)
    assert trained_on() == set(rows.customer_id) - set(names)


@pytest.mark.parametrize(
    ("name", "cause"), [("C7", "the data has 'c7'"), ("r7", "--forget.ids"), ("C8", "'c8'")]
)
def test_a_near_match_is_never_recorded_as_not_found(refused, name, cause):
    save(without(start(), "c8"))
    assert cause in refused(request(1, name), "--forget.allow_unknown true")


def test_no_row_changes_its_split(capsys):
    rows = customers()
    start(OWN)
    save(rows[150:], rows[:150])
    found = forget(1, "c60")
    assert found["changes"]["moved"]["count"] == 300
    assert "kept the old split" in capsys.readouterr().out
    assert trained_on() == set(rows[:450].customer_id) - {"c60"}

    # Not even one that was away for a week.
    save(rows[153:450], rows[453:])
    forget(2, "c61")
    save(rows[150:456], rows[456:])
    assert statuses(forget(3, "c0")) == {"c0": "already removed"}
    assert "c50" in trained_on()
    assert "c150" not in trained_on()


def test_a_row_that_was_blanked_or_handed_on_goes_with_its_person(refused):
    rows = start(OWN).copy()
    rows.loc[rows.customer_id == "c4", ["customer_id", "salary"]] = "deleted", 0
    save(rows)
    found = forget(1, "c4")
    assert (statuses(found), found["request"]["erased_rows"]) == ({"c4": "removed"}, 3)
    assert "deleted" not in trained_on()


def test_a_copy_under_another_id_is_named_for_as_long_as_it_stays():
    rows = without(all_rows := start(), "c5")
    save(pd.concat([rows, all_rows[15:16].assign(row_id="again", customer_id="other")]))
    assert forget(1, "c5")["copies"] == {"r15": ["again"]}
    assert vestige("audit runs/1 --html false --out report") == 0
    assert report(Path("report"))["twins"] == {"r15": ["again"]}
    assert forget(2, "c6")["copies"] == {"r15": ["again"]}
    assert "again" in Path("runs/2/receipt.html").read_text("utf-8")
    assert forget(3, "other")["copies"] == {}


def test_ids_that_have_lost_their_meaning_are_refused(refused):
    rows = without(start(), "c3")
    save(rows.assign(row_id=[f"r{k}" for k in range(len(rows))]))
    assert "An id must stay with its row" in refused(request(1, "c9"))
    save(rows.assign(row_id=rows.row_id + "x", age=rows.age + 1))
    assert "only 0 of the 450" in refused(request(1, "c9"))


def test_data_without_ids_must_stay_as_it_is(refused, capsys):
    rows = customers().drop(columns="row_id")
    save(rows[:450], rows[450:])
    assert (
        vestige("train", COLUMNS.replace("--data.id row_id", ""), FILES, BUILT_IN, "--out runs/0")
        == 0
    )
    assert "no ids" in capsys.readouterr().out
    assert forget(1, "c1")["verdict"] == "exact"
    save(without(rows[:450], "c1"))
    assert "--data.id" in refused(request(2, "c2"))


def test_a_network_of_fixed_width_outlives_its_categories_and_new_columns():
    rows = customers()
    rows.loc[rows.customer_id == "c1", "plan"] = "rare"
    rows = start(f"{BUILT_IN} --network.input_shape [6]", rows)
    save(without(rows, "c1"))
    forget(1, "c1")
    rows = without(rows, "c1").assign(exported=1)
    rows.loc[rows.customer_id == "c9", "plan"] = "novel"
    save(rows, customers()[450:].assign(exported=1))
    assert forget(2, "c2")["changes"]["columns"] == ["exported"]
    inputs = json.loads(Path("runs/2/preprocessing.json").read_text())["inputs"]
    assert [entry["column"] for entry in inputs] == ["age", "salary", "plan"]
    assert inputs[-1]["categories"] == ["basic", "novel", "plus", "pro"]
    assert vestige("verify runs/2") == 0


@pytest.mark.parametrize("training", [BUILT_IN, OWN])
def test_a_class_may_be_erased_before_its_request(training):
    rows = customers()
    rows.loc[rows.age > 70, "churned"] = "died"
    rows.loc[rows.age < 25, "churned"] = "moved"
    kept = start(training, rows).query("churned != 'died'")
    for number, name in enumerate(("died", "moved"), 1):
        save(kept.query("churned != @name"))
        runs = f"--original runs/{number - 1} --out runs/{number}"
        assert vestige(f"unlearn --forget.classes [{name}]", runs) == 0
        assert manifest(Path(f"runs/{number}"))["exact"]
    save(rows[:450])
    forget(3, "c1")
    data = Trained.open("runs/3").data
    assert {data.records.classes[k] for k in data.records.y[data.rows.retain]} == {"no", "yes"}
    assert vestige("verify runs/3") == 0


def test_what_needs_erased_rows_says_so_and_earlier_verdicts_are_kept(refused):
    rows, people = start(), [f"c{k}" for k in range(20)]
    idle = "--model FineTune --model.epochs 1 --model.lr 0 --references 0"
    forget(1, *people, options=idle)
    assert vestige("audit runs/1 --references 0 --html false --out first") == 0
    assert report(Path("first"))["candidates"][0]["verdict"] == "residual"

    save(without(rows, *people, "c30"))
    assert "have been erased" in refused(request(2, "c30"), idle)
    forget(2, "c31", options="--model FineTune --model.epochs 1 --references 0")
    assert vestige("audit runs/2 --references 0 --out second") == 0
    second = report(Path("second"))
    assert second["earlier"][0]["candidates"][0]["verdict"] == "residual"
    assert "keeps its verdict" in second["candidates"][0]["reasons"][0]

    forget(3, "c30")
    assert vestige("audit runs/3 --require consistent --out third") == 0
    third = report(Path("third"))
    assert "erased" in third["candidates"][0]["reasons"][1]
    assert [one["candidates"][0]["verdict"] for one in third["earlier"]] == ["exact"] * 2


def test_rows_that_were_blanked_since_the_run_are_not_audited():
    rows, people = start().copy(), [f"c{k}" for k in range(20)]
    forget(1, *people, options="--model FineTune --model.epochs 1 --references 0")
    rows.loc[rows.customer_id.isin(people), "salary"] = 0
    save(rows)
    assert vestige("audit runs/1 --html false --out report") == 0
    audited = report(Path("report"))
    assert (audited["request"]["erased_rows"], audited["retrains"]) == (60, [])
    assert "60 of them have been erased" in audited["candidates"][0]["reasons"][0]


def test_a_retrain_does_not_care_whether_the_rows_were_erased_first():
    rows = start()
    forget(1, "c7")
    save(without(rows, "c7"))
    assert vestige(request(1, "c7").replace("runs/1", "runs/erased")) == 0
    assert same(weights(Path("runs/1")), weights(Path("runs/erased")))


PEOPLE = st.sets(st.integers(0, 39), max_size=8)


@given(st.lists(st.tuples(PEOPLE.filter(bool), PEOPLE, st.randoms()), min_size=1, max_size=4))
def test_the_rows_of_any_history_are_those_of_a_plain_account(weeks):
    """Each week some people ask, some are missing from the export, and the order is new."""

    def export(missing, order):
        rows = [row for row in order if row // 2 not in missing]
        names = {"ids": [f"r{row}" for row in rows], "groups": [f"p{row // 2}" for row in rows]}
        return InMemory(np.array(rows)[:, None], np.array(rows) % 2, test_fraction=0.3, **names)

    def names(data, rows):
        return set(data.records.groups[rows].tolist())

    order = list(range(160))
    data = export((), order)
    snapshot, ledger, asked = Snapshot.of(data.records, data.rows), [], set()
    training, held_out = names(data, data.rows.train), names(data, data.rows.test)
    model = training
    for asking, missing, rng in weeks:
        rng.shuffle(order)
        data, asking = export(missing, order), {f"p{k}" for k in asking}
        now = Matching.of(snapshot, data.records, data.rows, ledger)
        found = answer(resolve(Request(groups=sorted(asking)), now), now, anew=True)
        assert {p.name for p in found.entry.people if p.status == "removed"} == asking & model
        snapshot, asked = found.after.snapshot(), asked | asking
        ledger = [*ledger, found.entry.updated(verdict="exact")]
        out = asked | {f"p{k}" for k in missing}
        model = training - out
        for rows in (found.after.rows, Matching.of(snapshot, data.records, data.rows, ledger).rows):
            assert (names(data, rows.retain), names(data, rows.test)) == (model, held_out - out)


def test_a_person_whose_rows_took_another_name_is_still_found(refused):
    rows = start(OWN)
    save(rows.replace({"customer_id": {"c7": "merged"}}))
    forget(1, "c1")
    assert forget(2, "c7")["people"][0] | {"details": 0} == {
        "name": "c7",
        "status": "removed",
        "rows": 3,
        "details": 0,
    }
    assert "merged" not in trained_on()
    save(rows.assign(customer_id=rows.customer_id.shift(3, fill_value="c0")))
    assert "must keep their name" in refused(request(3, "c9"))
    Path("train.csv").unlink()
    assert "--data.path" in refused(request(3, "c9"))


def test_a_stale_original_is_named_first_and_stops_erase(refused, capsys):
    start(OWN)
    forget(1, "c1")
    capsys.readouterr()
    assert vestige(request(1, "c2").replace("runs/1", "runs/2")) == 0
    assert "learned 'c1', whom" in capsys.readouterr().out.splitlines()[4]
    assert "runs/1 forgot 'c1'" in refused("erase runs/2 --yes")
    assert forget(3, "c1")["other_branches"] == {}
    assert vestige("erase runs/3 --yes") == 0


def test_a_typed_list_stays_text_and_a_runs_config_repeats_it():
    rows = customers()
    rows = start(rows=rows.assign(customer_id=rows.customer_id.str[1:].str.zfill(3)))
    assert statuses(forget(1, "010", "007")) == {"007": "removed", "010": "removed"}
    assert vestige("unlearn --config runs/1/config.yaml --out runs/again") == 0
    assert same(weights(Path("runs/1")), weights(Path("runs/again")))

    # Later requests have taken rows that it was trained on.
    save(without(rows, "020", "021"))
    assert vestige("audit runs/1 --references 0 --html false --require exact --out report") == 0
