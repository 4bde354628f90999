import shutil
import time

import pytest
import torch
import yaml
from helpers import contents, history, manifest, report, same, vestige, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from vestige import configs
from vestige.core.progress import QUIET_SECONDS, Progress
from vestige.networks import MLP

SHARED = ["accuracy/retain", "accuracy/forget", "accuracy/test", "mia/forget_accuracy"]
SHARED += ["mia/retain_accuracy", "lpr/value", "lpr/gap", "lpr/gap/early", "cka/original"]
SHARED += ["cka/retrained", "separability"]


def unlearning(
    original, out, options="--model FineTune --model.lr 0.05 --forget.classes [8] --references 0"
):
    return "unlearn --original", original, "--out", out, options


@pytest.fixture(scope="module")
def scrub(original):
    out = original.parent / "scrub"
    options = "--model SCRUB --model.lr 0.002 --trainer.max_epochs 3 --forget.classes [8]"
    assert vestige(*unlearning(original, out, options), "--references 2") == 0
    return out


def curves(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [e.value for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_a_metric_has_one_name_everywhere(scrub, tmp_path, capsys):
    assert vestige("audit", scrub, "--references 2 --out", tmp_path) == 0
    assert "references ×2" in capsys.readouterr().out
    rows, audited = history(scrub), report(tmp_path)
    run, retrain = curves(scrub / "tensorboard"), curves(scrub / "tensorboard" / "references")
    assert [row["epoch"] for row in rows] == [0, 1, 2, 3]
    assert audited["format"] == 2
    assert [audited[k][0]["name"] for k in ("candidates", "controls")] == ["scrub", "original"]
    for name in SHARED:
        assert run[name] == pytest.approx([row[name] for row in rows], abs=1e-6)
        assert retrain[name] == pytest.approx(
            [manifest(scrub)["retrain_levels"][name]] * 4, abs=1e-6
        )
        for entry in audited["candidates"] + audited["controls"] + audited["retrains"]:
            assert name in entry["metrics"]
    first, second = (entry["metrics"] for entry in audited["retrains"])
    assert first["cka/retrained"] < 0.9999
    assert first["lpr/gap"] == pytest.approx(first["lpr/value"] - second["lpr/value"])


def test_the_run_folder_holds_plain_weights_and_the_asked_rate(scrub, original):
    MLP((64,), 10, (128, 64)).load_state_dict(weights(scrub), strict=True)
    checkpoint = torch.load(scrub / "checkpoints" / "last.ckpt", weights_only=True)
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["lr"] == 0.002
    assert manifest(scrub)["lineage"][0]["weights"] == manifest(original)["weights"]
    assert not checkpoint["optimizer_states"][0]["state"]
    assert same({k[8:]: v for k, v in checkpoint["state_dict"].items()}, weights(scrub))
    assert history(scrub)[0]["accuracy/forget"] > 0.8


def test_config_yaml_repeats_a_run(scrub, original, tmp_path):
    for verb, run in (("train", original), ("unlearn", scrub)):
        assert vestige(verb, "--config", run / "config.yaml", "--out", tmp_path / verb) == 0
        assert same(weights(tmp_path / verb), weights(run))


def test_the_seed_changes_the_model(original, tmp_path):
    assert (
        vestige("train --config", original / "config.yaml", "--seed_everything 1 --out", tmp_path)
        == 0
    )
    assert not same(weights(tmp_path), weights(original))


def test_retrain_follows_the_originals_recipe(original, capsys):
    with pytest.raises(SystemExit):
        vestige("unlearn --model Retrain --model.batch_size 7 --print_config --original", original)
    options = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]
    assert options == options | manifest(original)["recipe"]["model"] | {"batch_size": 7}


def test_trainer_callbacks_come_from_the_command_line(tmp_path):
    saving = "--trainer.callbacks+ ModelCheckpoint --trainer.callbacks.dirpath"
    command = "train --config digits --trainer.max_epochs 1"
    assert vestige(command, saving, tmp_path / "mine", "--out", tmp_path / "run") == 0
    (checkpoint,) = (tmp_path / "mine").glob("*.ckpt")
    assert torch.load(checkpoint, weights_only=True)["state_dict"]


def test_zero_references_trains_no_extra_model(original, tmp_path, empty_cache):
    assert vestige(*unlearning(original, tmp_path / "run")) == 0
    assert vestige("audit", tmp_path / "run", "--references 0 --out", tmp_path / "report") == 0
    assert not (empty_cache / "models").exists()
    assert "lpr/gap" in report(tmp_path / "report")["candidates"][0]["absent"]


def test_a_run_that_changed_nothing_says_so(original, tmp_path, capsys):
    assert vestige(*unlearning(original, tmp_path), "--model.lr 0") == 0
    assert "changed nothing" in capsys.readouterr().out


def test_a_method_that_gave_up_exits_1(original, tmp_path, capsys):
    options = "--model NegGrad --model.lr 0.3 --forget.classes [8] --references 0"
    assert vestige(*unlearning(original, tmp_path, options)) == 1
    assert "Nothing was forgotten" in capsys.readouterr().err


def test_divergence_exits_1_and_keeps_sound_weights(original, tmp_path, capsys):
    options = "--model NegGrad --model.lr 10 --stop false --forget.fraction 0.5 --references 0"
    assert vestige(*unlearning(original, tmp_path, options)) == 1
    assert "diverged" in capsys.readouterr().err
    assert manifest(tmp_path)["status"] == "diverged"
    assert all(value.isfinite().all() for value in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model SCRUB --forget.classes [cat]", "no class 'cat'"),
        ("--model SCRUB --forget.classes [10]", "no class '10'"),
        ("--model SCRUB --forget.classes []", "forget set is empty"),
        ("--model SCRUB --forget.fraction 0.0001", "forget set is empty"),
        ("--model SCRUB --forget.fraction 1", "nothing to retain"),
        ("--model SCRUB --forget.classes [0,1,2,3,4,5,6,7,8,9]", "nothing to retain"),
        ("--model SCRUB --forget.fraction 20", "between 0 and 1"),
        ("--model SCRUB", "exactly one"),
        ("--model Retrain --forget.classes [1] --stop true", "choose nothing"),
        ("--model Retrain --forget.classes [1] --stopping.margin 0.1", "choose nothing"),
        ("--model Retrain --forget.classes [1] --tune", "choose nothing"),
        ("--model SCRUB --forget.classes [1] --forget.fraction 0.1", "exactly one"),
        ("--forget.classes [1] --tune", "Retrain is exact only if"),
        ("--model Scrubb --forget.classes [1]", "Scrubb"),
        ("--model SCRUB --forget.classes [1] --model.lr -1", "lr must be"),
        ("--model SCRUB --forget.classes [1] --model.rate 1", "rate"),
        ("--model SCRUB --forget.classes [1] --references -1", "--references"),
        ("--model SCRUB --forget.classes [1] --trainer.accelerator abacus", "abacus"),
        ("--model SCRUB --forget.classes [1] --stopping.signal nope", "nope"),
        ("--model SCRUB --forget.classes [1] --original missing", "does not exist"),
    ],
)
def test_bad_requests_are_refused_before_any_work(original, tmp_path, refused, options, cause):
    assert cause in refused(*unlearning(original, tmp_path / "out", options))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--config mnist --data.root missing", "missing does not exist"),
        ("--config missing.yaml", "neither a file nor a shipped config"),
        ("--config digits --data.test_fraction 0", "both are needed"),
        ("--config digits --network torch.nn.Flatten", "no linear or convolutional layer"),
        ("--config digits --network os.system", "os.system"),
        ("--config digits --layers [nope]", "no layer 'nope'"),
        ("", "--data is missing"),
        ("--data Digit", "There is no --data Digit. Did you mean Digits?"),
        ("--config digits --network Zzz", "Name a class of your own as module.Name"),
    ],
)
def test_bad_training_input_is_refused(tmp_path, refused, options, cause):
    assert cause in refused("train", options, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten(original, scrub, tmp_path, refused):
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(original.parent) | contents(tmp_path)
    for out in (original, scrub):
        assert "holds another run" in refused("train --config digits --out", out)
        assert "holds another run" in refused(*unlearning(original, out))
        assert "holds another run" in refused("audit", scrub, "--out", out)
    for out in (tmp_path, tmp_path / "notes.txt"):
        assert "not an empty folder" in refused("train --config digits --out", out)
    assert vestige("train --config digits --trainer.max_epochs 8 --out", original) == 0
    assert contents(original.parent) | contents(tmp_path) == before


def test_audits_refuse_runs_that_do_not_belong_together(original, scrub, tmp_path, refused):
    other = "--model FineTune --forget.classes [1] --references 0"
    assert vestige(*unlearning(original, tmp_path / "other", other)) == 0
    assert "separately" in refused("audit", scrub, tmp_path / "other", "--out", tmp_path / "out")
    assert "unlearned nothing" in refused("audit", original, "--out", tmp_path / "out")
    shutil.copy(original / "weights.pt", tmp_path / "other")
    assert "not the file" in refused("audit", tmp_path / "other", "--out", tmp_path / "out")


@pytest.mark.parametrize("name", configs.names())
def test_every_shipped_config_parses(name, capsys):
    config = yaml.safe_load(configs.find(name).read_text())
    verb = "study" if "requests" in config else "train" if "network" in config else "unlearn"
    with pytest.raises(SystemExit) as exit_:
        vestige(verb, "--config", name.removeprefix("studies/"), "--print_config")
    assert exit_.value.code == 0
    assert yaml.safe_load(capsys.readouterr().out).keys() >= config.keys()


def test_unlearn_can_audit_too(original, tmp_path, capsys):
    options = "--model FastRetrain --model.sweeps 4 --forget.fraction 0.1 --references 0"
    assert vestige(*unlearning(original, tmp_path, f"{options} --audit true")) == 0
    assert report(tmp_path / "audit")["candidates"][0]["verdict"] == "exact"
    assert str(tmp_path / "audit" / "report.html") in capsys.readouterr().out
    assert vestige(*unlearning(original, tmp_path, options)) == vestige("verify", tmp_path) == 0


def test_shards_leave_an_audit_nothing_to_train(original, tmp_path, empty_cache, monkeypatch):
    assert vestige(*unlearning(original, tmp_path / "run")) == 0
    for shard in range(2):
        assert vestige("audit", tmp_path / "run", f"--references 2 --shard {shard}/2") == 0
    monkeypatch.delattr("vestige.recipes.side_models.train")
    assert (
        vestige("audit", tmp_path / "run", "--references 2 --html false --out", tmp_path / "a") == 0
    )
    assert len(report(tmp_path / "a")["retrains"]) == 2


def test_a_log_gets_a_line_now_and_then_however_short_the_stages(capsys, monkeypatch):
    monkeypatch.setattr(Progress, "last_line", time.monotonic() - QUIET_SECONDS)
    for title in ("First", "Second"):
        list(Progress(range(3), title, leave=True))
    said = capsys.readouterr().err
    assert said.startswith("First")
    assert (said.count("\n"), said.count("\r")) == (1, 0)
