import argparse
import collections
import datetime
import enum
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import same, state, vestige, weights
from huggingface_hub import constants
from lightning.fabric.utilities.data import AttributeDict
from safetensors.torch import save_file, save_model
from torch import nn

from vestige.core.errors import InputError
from vestige.store.files import read_tensors
from vestige.store.weights import (
    fitting_part,
    locate_pretrained,
    locate_weights,
    misfits,
    read_checkpoint,
    read_pretrained,
    weights_for,
)


class Stage(enum.Enum):
    FIT = 1


@dataclass(slots=True)
class Slotted:
    rate: float = 0.1


class Call:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def network(first=None):
    return nn.Sequential(first or nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))


WEIGHTS = state(network())


@pytest.fixture
def saved(tmp_path):
    def save(content, **options):
        torch.save(content, tmp_path / "w.ckpt", **options)
        return tmp_path / "w.ckpt"

    return save


def test_objects_among_the_hyperparameters_are_inert(saved):
    settings = {
        "root": Path("data"),
        "args": argparse.Namespace(lr=0.1),
        "numpy": [np.float64(0.5), np.arange(3), np.random.RandomState(0)],
        "by_stage": {Stage.FIT: 1, Path("a"): {Stage.FIT}},
        "nested": AttributeDict(a=AttributeDict(b=2)),
        "history": collections.defaultdict(list, loss=[0.5]),
        "recent": collections.deque([1, 2]),
        "others": [Slotted(), datetime.date(2020, 1, 1), range(3), nn.ReLU, network()],
        "lr": 0.1,
    }
    file = saved({"state_dict": WEIGHTS, "hyper_parameters": settings, "loss": nn.NLLLoss()})
    assert same(weights_for(network(), file), WEIGHTS)
    found = read_checkpoint(file)["hyper_parameters"]
    assert (found["lr"], found["nested"], found["history"]) == (
        0.1,
        {"a": {"b": 2}},
        {"loss": [0.5]},
    )
    assert not isinstance(found["root"], Path)
    with pytest.raises(InputError, match="pickled Python objects"):
        read_tensors(file)


def test_loading_calls_nothing_that_the_file_names(saved, tmp_path):
    mark = str(tmp_path / "ran")
    file = saved({"state_dict": WEIGHTS, "hook": Call(open, mark, "w")})
    assert same(weights_for(network(), file), WEIGHTS)
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(saved({"state_dict": WEIGHTS, "hook": Call(os.mkdir, mark)}))
    assert not Path(mark).exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (network(), "is a pickled model"),
        ({"model": network(), "epoch": 3}, "pickled model under 'model'"),
        ({"model": network(), "best": torch.ones(1)}, "pickled model under 'model'"),
        ({"model": WEIGHTS, "ema": network()}, r"pickled model under 'ema'.*w\.ckpt:model"),
    ],
)
def test_a_pickled_model_is_named_as_the_cause(saved, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        weights_for(network(), saved(content))
    assert "torch.save(model.state_dict()" in str(refusal.value)


def test_weights_beside_a_pickled_model_can_be_named(saved):
    file = saved({"model": WEIGHTS, "ema": network()})
    assert same(weights_for(network(), Path(f"{file}:model")), WEIGHTS)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda f: torch.jit.trace(nn.Linear(1, 1), torch.ones(1)).save(f), "TorchScript"),
        (lambda f: torch.save(WEIGHTS, f, pickle_protocol=4), "pickle_protocol"),
        (lambda f: (torch.save(WEIGHTS, f), os.truncate(f, 900)), "damaged"),
        (lambda f: (save_file(WEIGHTS, f), os.truncate(f, 90)), "not a whole safetensors"),
        (lambda f: f.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda f: f.write_text('{"hidden_size": 4}'), "no index of shards"),
        (lambda f: f.write_text('{"weight_map": {"a": "../b"}}'), "its own folder"),
        (lambda f: f.write_text('{"weight_map": {"a": "lost.bin"}}'), "lost.bin does not exist"),
        (lambda f: f.touch(), "damaged"),
        (lambda f: f.mkdir(), "a folder without"),
    ],
)
def test_unreadable_files_are_refused_with_their_cause(tmp_path, write, cause):
    write(tmp_path / "w")
    with pytest.raises(InputError, match=cause):
        read_checkpoint(tmp_path / "w")


def test_the_format_from_before_zip_files_loads(saved):
    file = saved(WEIGHTS, _use_new_zipfile_serialization=False)
    assert same(weights_for(network(), file), WEIGHTS)


def test_the_state_of_losses_and_metrics_is_left_out(saved):
    extra = {
        "criterion.weight": torch.ones(4),
        "loss_fn.pos_weight": torch.ones(1),
        "class_weights": torch.ones(4),
        "val_loss.mean_value": torch.tensor(0.3),
        "val_loss.weight": torch.tensor(9.0),
        "scores.tp": torch.ones(4, dtype=torch.long),
        "train_metrics.confmat": torch.ones(4, 4),
    }
    assert same(weights_for(network(), saved({"state_dict": WEIGHTS | extra})), WEIGHTS)


@pytest.mark.parametrize(
    "extra",
    [
        {"3.weight": torch.ones(4, 4), "3.bias": torch.ones(4)},
        {"norm.weight": torch.ones(4)},
        {"pos_embed": torch.ones(1, 4)},
        {"metric_fc.weight": torch.ones(4, 4)},
        {"loss_norm.weight": torch.ones(4), "loss_norm.bias": torch.ones(4)},
    ],
)
def test_layers_that_the_network_lacks_are_refused(saved, extra):
    (problem,) = misfits(weights_for(network(), saved(WEIGHTS | extra)), WEIGHTS)
    assert "no place for" in problem
    assert all(repr(name) in problem for name in extra)


def test_tied_weights_that_are_stored_once_load(tmp_path):
    trained, new = network(), network()
    for each in (trained, new):
        each[2].weight = each[0].weight
    save_model(trained, tmp_path / "w")
    assert len(read_checkpoint(tmp_path / "w")) == len(WEIGHTS) - 1
    found = weights_for(new, tmp_path / "w")
    assert same(found, state(trained))
    assert misfits(found, new.state_dict()) == []
    assert "ties them to: '2.weight'" in misfits(WEIGHTS, new.state_dict())[0]


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("loading", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.parametrize("saving", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_loads_under_either_name(saved, saving, loading):
    trained, new = (norm(nn.Linear(4, 2, bias=False)) for norm in (saving, loading))
    found = weights_for(new, saved({"model": trained.state_dict()}))
    assert misfits(found, new.state_dict()) == []
    assert same(fitting_part(trained.state_dict(), new.state_dict()), found)
    new.load_state_dict(found)
    assert torch.equal(new(torch.eye(4)), trained(torch.eye(4)))


def test_lazy_layers_take_their_shapes_from_the_weights(saved):
    lazy = network(nn.LazyLinear(4))
    found = weights_for(lazy, saved(WEIGHTS))
    assert misfits(found, lazy.state_dict()) == []
    assert same(fitting_part(WEIGHTS, lazy.state_dict()), WEIGHTS)
    lazy.load_state_dict(found)
    assert same(state(lazy), WEIGHTS)


def cached(root, file, content, revision="0" * 40):
    """Lay a model out as the Hugging Face cache does, and return the link to `file`."""
    model = root / "models--someone--tiny"
    snapshot = model / "snapshots" / revision
    for folder in (snapshot, model / "blobs", model / "refs"):
        folder.mkdir(parents=True, exist_ok=True)
    (model / "refs" / "main").write_text(revision)

    def blob(name, label):
        (snapshot / name).symlink_to(model / "blobs" / label)
        return model / "blobs" / label

    save = save_file if "safetensors" in file else torch.save
    if file.endswith(".json"):
        shards = {name: f"part-{k % 2}" for k, name in enumerate(content)}
        blob(file, "index").write_text(json.dumps({"weight_map": shards}))
        for shard in set(shards.values()):
            part = {name: value for name, value in content.items() if shards[name] == shard}
            save(part, blob(shard, revision + shard))
    else:
        save(content, blob(file, revision))
    return snapshot / file


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path


@pytest.mark.parametrize("index", ["", ".index.json"])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_hugging_face_layouts_load_by_link_blob_folder_and_name(hub, file, index):
    link = cached(hub, file + index, WEIGHTS)
    for source in (link, link.resolve(), link.parent, "someone/tiny"):
        assert same(read_pretrained(locate_pretrained(str(source))), WEIGHTS)
        assert same(weights_for(network(), locate_weights(source)), WEIGHTS)


def test_revisions_that_share_an_index_are_not_confused(hub):
    cached(hub, "model.safetensors.index.json", state(network()))
    link = cached(hub, "model.safetensors.index.json", WEIGHTS, "1" * 40)
    assert same(read_checkpoint(link), WEIGHTS)
    with pytest.raises(InputError, match="Several revisions"):
        read_checkpoint(link.resolve())


def test_a_model_out_of_reach_is_refused(hub):
    with pytest.raises(InputError, match="someone/absent is no file here"):
        read_pretrained("someone/absent")


def test_a_sharded_model_is_adopted(original, tmp_path):
    link = cached(tmp_path, "model.safetensors.index.json", weights(original))
    adopting = "adopt --config digits --weights", link
    assert vestige(*adopting, "--out", tmp_path / "run") == 0
    assert same(weights(tmp_path / "run"), weights(original))
