import os
import signal
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fakes import pictures, write
from filelock import FileLock
from helpers import ROOT, manifest, python, same, vestige, weights, words
from PIL import Image

from vestige.lightning_modules import Classifier
from vestige.store import cache


@pytest.mark.slow
def test_kills_and_a_full_disk_change_nothing(tmp_path):
    result = python(ROOT / "tests" / "survivor.py", tmp_path, 3)
    assert result.stderr.count("The disk is full") == 3
    assert "Traceback" not in result.stderr


def test_an_entry_that_several_want_at_once_is_built_once(empty_cache):
    built = []

    def compute():
        built.append(1)
        return {"a": np.arange(10**6)}

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: cache.fetch_arrays("outputs", "k", "d", compute), range(4)))
    assert len(built) == 1
    assert all(arrays["a"][-1] == 10**6 - 1 for arrays in found)


def test_a_run_that_is_being_written_is_left_alone(tmp_path, refused):
    command = "train --config digits --trainer.max_epochs 1 --out", tmp_path
    with FileLock(tmp_path / ".working"):
        assert "Another process" in refused(*command)
    assert vestige(*command) == 0


@pytest.mark.slow
def test_two_nodes_complete_an_unlearning_run(original, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    options = "--model SCRUB --model.lr 0.01 --forget.classes [8] --references 2"
    options += " --trainer.accelerator cpu"
    command = words("--original", original, options, "--trainer.num_nodes 2 --trainer.strategy ddp")
    nodes = [
        subprocess.Popen(
            [sys.executable, ROOT / "unlearn.py", *command, "--out", tmp_path / "two"],
            env=os.environ
            | cluster
            | {"NODE_RANK": str(rank), "VESTIGE_CACHE": str(tmp_path / "cache")},
        )
        for rank in (0, 1)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    assert vestige("unlearn --original", original, options, "--out", tmp_path / "one") == 0
    assert same(weights(tmp_path / "two"), weights(tmp_path / "one"), 1e-4)


@pytest.mark.slow
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    images = write(tmp_path / "images", pictures("{c}/{i}.png"))
    Image.new("1", (40000, 40000)).save(images / "a" / "huge.png")
    (tmp_path / "wide.csv").write_text("y" + ",x" * 10**7)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as bomb:
        bomb.writestr("a/0.png", b"x")
        bomb.filelist[0].file_size = 2**40
    script = """
import resource, sys
from vestige.commands import main, train
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
for data in ("ImageFolder --data.root images", "ImageFolder --data.root bomb.zip",
             "Table --data.label y --data.path wide.csv"):
    assert main.main(f"train --trainer.accelerator cpu --out run --data {data}".split()) == 2
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("the limit of") == 3


@pytest.mark.parametrize("verb", ["train --config digits --model.epochs 100000", "audit"])
def test_sigterm_never_exits_0(original, tmp_path, monkeypatch, empty_cache, verb, capsys):
    """The signal comes in a run's first epoch, or in the last step of a reference."""
    request = "--model FineTune --forget.fraction 0.1 --references 0 --out", tmp_path / "run"
    assert vestige("unlearn --original", original, *request) == 0
    hook = "on_train_end" if verb == "audit" else "on_train_epoch_start"
    usual = getattr(Classifier, hook)
    monkeypatch.setattr(Classifier, hook, lambda self: (usual(self), signal.raise_signal(15))[0])
    audited = [tmp_path / "run", "--require consistent"] * (verb == "audit")
    with pytest.raises(SystemExit) as exit_:
        vestige(verb, *audited, "--out", tmp_path / "out")
    assert exit_.value.code == 143
    assert "Repeat the command" in capsys.readouterr().err
    assert manifest(tmp_path / "out")["status"] == "running"
