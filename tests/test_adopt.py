"""From a user's checkpoint and a list of customers to new weights and a report."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import user_project
from helpers import ROOT, manifest, report, same, state, vestige, weights
from safetensors.torch import save_file

from vestige.core.errors import InputError
from vestige.datamodules import DataModule, InMemory, Table
from vestige.recipes.trained import Trained
from vestige.store import cache
from vestige.store.weights import fitting_part

NETWORK = "--network user_project.Net --network.inputs 30"
RECIPE = "--model.lr 0.02 --model.epochs 20 --model.batch_size 200"
COLUMNS = "--data Table --data.label tier --data.id row_id --data.group customer_id"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    user_project.make(folder)
    assert vestige(*adopting(folder, folder / "original")) == 0
    return folder


def adopting(folder, out, file="model.pt"):
    data = "--data.path", folder / "train.csv", "--data.test_path", folder / "held_out.csv"
    return "adopt", NETWORK, RECIPE, COLUMNS, *data, "--weights", folder / file, "--out", out


def customers(path, numbers):
    path.write_text("Customer ID\n" + "".join(f"C{number:03}\n" for number in numbers))
    return path


def unlearn(original, out, file, method="Retrain"):
    options = f"--model {method} --references 0 --forget.groups"
    return "unlearn --original", original, options, file, "--out", out


@pytest.fixture(scope="module")
def chain(project):
    """Three requests in a row, and every row that each run trained on."""
    fed, batch = {}, DataModule.batch
    with pytest.MonkeyPatch.context() as patch:
        for k, before in enumerate(["original", "request1", "request2"], 1):

            def spy(self, rows, device, generator=None, k=k):
                if generator is not None:
                    fed.setdefault(k, set()).update(self.records.groups[rows.numpy()])
                return batch(self, rows, device, generator)

            patch.setattr(DataModule, "batch", spy)
            file = customers(project / f"people{k}.txt", range(60 * k, 60 * k + 60))
            assert vestige(*unlearn(project / before, project / f"request{k}", file)) == 0
    return fed


def test_three_requests_leave_all_three_groups_forgotten(project, chain):
    assert not {f"C{number:03}" for number in range(60, 180)} & chain[3]
    last = manifest(project / "request3")
    assert [len(request["named"]) for request in last["requests"]] == [60, 60, 60]
    assert [link["command"] for link in last["lineage"]] == ["adopt", "unlearn", "unlearn"]
    assert vestige("audit", project / "request3", "--out", project / "report") == 0
    audited = report(project / "report")
    assert audited["request"]["people"] == 60
    assert audited["controls"][0]["verdict"] == "residual"
    for entry in (audited, *audited["earlier"]):
        (candidate,) = entry["candidates"]
        assert candidate["verdict"] != "residual"
        assert candidate["trace"]["share"] == pytest.approx(0, abs=0.25)
    assert len((project / "report" / "people.csv").read_text().splitlines()) == 61
    places = {place["path"] for place in audited["remaining_copies"]}
    expected = "train.csv", "model.pt", "original", "request2"
    assert places >= {str(cache.root()), *(str(project / name) for name in expected)}


def test_rows_that_come_back_are_caught(project, chain, tmp_path):
    """Someone meets the third request by retraining on everything else, the first two included."""
    file = project / "people3.txt"
    assert vestige(*unlearn(project / "original", tmp_path / "careless", file)) == 0
    theirs = "--weights", tmp_path / "careless" / "weights.pt", "--forget.groups", file
    options = "--html false --original", project / "request2", "--out", tmp_path / "report"
    assert vestige("audit", *theirs, *options) == 0
    (candidate,) = report(tmp_path / "report")["candidates"]
    assert candidate["verdict"] == "residual"
    assert "Earlier request" in candidate["reasons"][0]


def test_delivered_weights_load_without_vestige(project, chain):
    code = """
import sys; sys.modules["vestige"] = None
import torch, user_project
user_project.Net(30).load_state_dict(torch.load(sys.argv[1]), strict=True)
"""
    subprocess.run(
        [sys.executable, "-c", code, project / "request3/weights.pt"],
        cwd=ROOT / "tests",
        check=True,
    )


def test_a_wrong_recipe_is_named(project, tmp_path):
    assert vestige(*adopting(project, tmp_path / "a"), "--model.epochs 1 --model.lr 0.001") == 0
    file = customers(tmp_path / "people.txt", range(100))
    assert vestige(*unlearn(tmp_path / "a", tmp_path / "b", file)) == 0
    assert vestige("audit", tmp_path / "b", "--html false --out", tmp_path / "c") == 0
    (candidate,) = report(tmp_path / "c")["candidates"]
    assert candidate["verdict"] == "exact"
    assert "recipe is wrong" in candidate["reasons"][1]
    assert not (tmp_path / "c" / "retrained.pt").exists()


def prefixed(weights, prefix):
    return {prefix + name: value for name, value in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: prefixed(w, "module."),
        lambda w: prefixed(w, "_orig_mod.module."),
        lambda w: {"epoch": 3, "model_state_dict": w},
        lambda w: {"state_dict": prefixed(w, "model._orig_mod.") | {"loss.weight": torch.ones(3)}},
        lambda w: {"state_dict": w, "best": {"weights": prefixed(w, "module.")}},
        None,
    ],
)
def test_checkpoints_as_people_save_them(project, tmp_path, wrap):
    plain = torch.load(project / "model.pt")
    file = tmp_path / ("w.ckpt" if wrap else "w.safetensors")
    torch.save(wrap(plain), file) if wrap else save_file(plain, file)
    assert vestige(*adopting(project, tmp_path / "run", file), "--network.num_classes 3") == 0
    assert same(weights(tmp_path / "run"), plain)
    assert manifest(tmp_path / "run")["recipe"]["head"] == "out"


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (lambda raw, w: {"state_dict": raw, "ema": w}, "ema"),
        (lambda raw, w: {"state_dict": w, "current_model_state": raw}, "state_dict"),
        (
            lambda raw, w: {"state_dict": prefixed(raw, "model.") | prefixed(w, "ema.")},
            "state_dict.ema",
        ),
        (lambda raw, w: raw | prefixed(w, "swa.module."), "swa.module"),
        (lambda raw, w: w | prefixed(raw, "swa.module."), "top"),
        (
            lambda raw, w: {"model": raw, "ema": {"shadow_params": [*w.values()]}},
            "ema.shadow_params",
        ),
    ],
)
def test_of_two_sets_of_weights_the_user_chooses(project, tmp_path, refused, wrap, key):
    plain, file = torch.load(project / "model.pt"), tmp_path / "w.ckpt"
    torch.save(wrap({name: value / 2 for name, value in plain.items()}, plain), file)
    assert repr(key) in refused(*adopting(project, tmp_path / "run", file))
    assert "only under" in refused(*adopting(project, tmp_path / "run", f"{file}:nope"))
    assert "2 different" in refused(*adopting(project, tmp_path / "run"), "--pretrained", file)
    assert vestige(*adopting(project, tmp_path / "run", f"{file}:{key}")) == 0
    assert same(weights(tmp_path / "run"), plain)


def test_a_pickled_model_is_refused_with_the_remedy(project, tmp_path, refused):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for thing in (user_project.Net(30), {"state_dict": Trap()}):
        torch.save(thing, tmp_path / "w.pt")
        assert "torch.save(model.state_dict()" in refused(
            *adopting(project, tmp_path / "run", tmp_path / "w.pt")
        )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--data.classes [gold,silver,basic]", """--data.classes '["basic", "gold", "silver"]'"""),
        ("--data.scale none", "with --data.scale standard"),
        (
            "--data.features " + str([f"x{k}" for k in range(29, -1, -1)]).replace(" ", ""),
            "about chance",
        ),
        ("--accuracy 0.99", "not the 0.990"),
        ("--data.test_fraction 0.2", "leave out rows"),
        ("--head nope", "no layer 'nope'"),
        ("--head first", "does not produce the logits. That is 'out'"),
    ],
)
def test_the_preflight_names_the_cause(project, tmp_path, refused, options, cause):
    assert cause in refused(*adopting(project, tmp_path / "run"), options)
    assert not (tmp_path / "run").exists()


def test_all_problems_are_reported_together(project, tmp_path, capsys):
    plain = torch.load(project / "model.pt")
    plain["extra.weight"] = plain.pop("out.bias")
    torch.save(plain, tmp_path / "w.pt")
    options = "--network.hidden 32 --data.test_path null"
    assert vestige(*adopting(project, tmp_path / "run", tmp_path / "w.pt"), options) == 2
    message = capsys.readouterr().err
    for part in (
        "4 problems",
        "no held-out rows",
        "'out.bias'",
        "'extra.weight'",
        "(64, 30), not (32, 30)",
    ):
        assert part in message


def test_retrains_start_from_the_pretrained_weights(project, tmp_path, refused):
    start = state(user_project.Net(30, num_classes=1000))
    torch.save(start, tmp_path / "start.pt")
    assert vestige(*adopting(project, tmp_path / "a"), "--pretrained", tmp_path / "start.pt") == 0
    file = customers(tmp_path / "people.txt", range(5))
    assert (
        vestige(*unlearn(tmp_path / "a", tmp_path / "b", file), "--model.lr 0 --model.epochs 1")
        == 0
    )
    assert torch.equal(weights(tmp_path / "b")["first.weight"], start["first.weight"])
    trained = "--pretrained", project / "model.pt"
    assert "already holds" in refused(*adopting(project, tmp_path / "c"), *trained)


def test_pretrained_weights_find_their_place_in_a_wrapper():
    backbone = state(user_project.Net(30))
    wanted = prefixed(backbone, "backbone.") | {"head.weight": torch.zeros(2)}
    assert fitting_part(backbone, wanted).keys() == wanted.keys() - {"head.weight"}


@pytest.mark.parametrize(
    "text",
    [
        "C001\nC002\n",
        "\ufeffcustomer_id\r\n C002 \r\n\r\nC001\r\nC001",
        "C001, C002",
        '"C001";\n"C002";\n;\n',
        "Deletions, May\n\nDate;Customer ID;Note\n1 May;C001;\n2 May;C002;by post, twice\n",
    ],
)
def test_request_files_as_people_save_them(project, tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    data = Trained.open(project / "original").data.forgetting(groups=tmp_path / "file")
    assert data.rows.forget.tolist() == list(range(4, 12))


@pytest.mark.parametrize(
    ("way", "text", "cause"),
    [
        ("ids", "00007\n7\nC001\n", "2 of the ids to forget are not in the data: '7', 'C001'"),
        ("groups", "c001\nC002\n", "not in the data: 'c001'"),
        ("groups", "who,when\nC001,May\n", "--forget.column"),
        ("groups", "C002\ncustomer_id\nC001\n", "above its header"),
        ("groups", "customer_id\n", "forget set is empty"),
        ("groups", "C700\n", "forget set is empty"),
    ],
)
def test_bad_request_files_stop_the_run(project, tmp_path, refused, way, text, cause):
    (tmp_path / "file").write_text(text)
    request = f"--model FineTune --forget.{way}", tmp_path / "file"
    assert cause in refused(
        "unlearn --original", project / "original", *request, "--out", tmp_path / "run"
    )


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("3\n4\n", None, "also a person's"),
        ("id\n3\n4\n", None, "also a person's"),
        ("customer_id\n3\n", None, "Use --forget.groups"),
        ("Ticket;Customer ID\n1;3\n", None, "Use --forget.groups"),
        ("Ticket;Customer ID\n1;3\n", "Customer ID", "Use --forget.groups"),
    ],
)
def test_customer_ids_are_not_taken_for_row_ids(tmp_path, text, column, cause):
    rows = "".join(f"{k},{k // 3},{k % 7},{k % 2}\n" for k in range(90))
    (tmp_path / "t.csv").write_text("row_id,customer_id,x,y\n" + rows)
    data = Table(path=tmp_path / "t.csv", label="y", id="row_id", group="customer_id")
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=cause):
        data.forgetting(ids=tmp_path / "file", column=column)
    row = data.rows.train[0]
    (tmp_path / "file").write_text(f"Row ID\n{row}\n")
    assert data.forgetting(ids=tmp_path / "file").rows.forget.tolist() == [row]


def test_those_without_training_rows_are_accounted_for(project, tmp_path, capsys):
    file = customers(tmp_path / "people.txt", [1, 2, 700])
    assert vestige(*unlearn(project / "original", tmp_path / "run", file, "FineTune")) == 0
    printed = capsys.readouterr().out
    assert "Forget 2 people: 8 of the 1,600" in printed
    assert "Never trained on: 'C700'" in printed


def test_non_members_are_held_out_by_person():
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    people = np.arange(60) % 25
    data = InMemory(
        x[:20], y[:20], groups=people[:20], x_test=x[20:], y_test=y[20:], groups_test=people[20:]
    )
    rows = data.forgetting(groups=["3"]).rows
    assert set(people[rows.unseen]) == set(range(20, 25))
    assert 3 not in people[rows.test]


def test_moved_data_is_remembered_and_changes_are_named(project, tmp_path, capsys):
    shutil.copy(project / "train.csv", tmp_path)
    file = customers(tmp_path / "people.txt", [1])
    moved = "--data.path", tmp_path / "train.csv"
    assert vestige(*unlearn(project / "original", tmp_path / "a", file, "FineTune"), *moved) == 0
    text = (tmp_path / "train.csv").read_text()
    (tmp_path / "train.csv").write_text(text.replace("gold", "basic", 1))
    assert vestige(*unlearn(tmp_path / "a", tmp_path / "b", customers(file, [2]), "FineTune")) == 0
    assert "1 row changed ('00003')" in capsys.readouterr().out


def test_the_cache_is_listed_and_removed_by_run(
    project, original, tmp_path, empty_cache, capsys, refused
):
    mine = empty_cache / "data" / "mine.txt"
    mine.parent.mkdir(parents=True)
    mine.write_text("not Vestige's")
    for run in (project / "original", original):
        request = "--model FineTune --model.epochs 1 --forget.fraction 0.1 --references 1"
        assert vestige("unlearn --original", run, request, "--out", tmp_path / run.parent.name) == 0
    assert vestige("cache") == 0
    assert "train.csv" in capsys.readouterr().out
    assert "--all" in refused("cache remove")
    assert vestige("cache remove --run", project / "original") == 0
    assert {entry.data for entry in cache.entries()} == {manifest(original)["data"]["records"]}
    assert vestige("cache remove --all") == 0
    assert [path for path in empty_cache.rglob("*") if path.is_file() and path.stat().st_size] == [
        mine
    ]
