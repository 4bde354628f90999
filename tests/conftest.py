import gc
import math
import os
from pathlib import Path

import pytest
from helpers import vestige
from hypothesis import settings

from vestige.core.progress import Progress

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The longest files go first, so that no worker is left alone with one at the end.
LONGEST = "examples survival distributed real_data study audit erase zoo"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST.split())
    # Or else every full collection walks all that torch and Lightning have imported.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["VESTIGE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_progress_lines():
    """They come by the clock, so they would land in the output of any test."""
    Progress.last_line = math.inf


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VESTIGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def here(tmp_path, monkeypatch, empty_cache):
    """An empty folder to work in, with the cache inside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("VESTIGE_TEST_DATA"):
        pytest.skip("VESTIGE_TEST_DATA names no folder")
    return Path(os.environ["VESTIGE_TEST_DATA"])


@pytest.fixture(scope="session")
def original(tmp_path_factory, private_cache):
    """A run folder of digits that trains in a fraction of a second."""
    out = tmp_path_factory.mktemp("runs") / "original"
    assert vestige("train --config digits --trainer.max_epochs 8 --out", out) == 0
    return out


@pytest.fixture
def refused(capsys):
    """Run a command that must exit 2 with one line, and return that line."""

    def run(*args):
        capsys.readouterr()
        assert vestige(*args) == 2
        message = capsys.readouterr().err
        assert message.startswith("vestige: error: ")
        assert message.count("\n") == 1
        return message

    return run
