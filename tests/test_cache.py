from dataclasses import replace

import numpy as np
import pytest
from fakes import write
from helpers import holding, noise, same, state

from vestige.datamodules import Records
from vestige.datamodules.eval_sets import eval_set_of
from vestige.evaluation.observe import observe
from vestige.evaluation.references import references
from vestige.networks import MLP
from vestige.recipes import BuiltInTraining
from vestige.store import cache

NETWORK = {"class_path": "vestige.networks.MLP", "init_args": {"hidden": [8]}}
RECIPE = BuiltInTraining(data={}, network=NETWORK, model={"epochs": 1}, seed=0)


def request(records=None, fraction=0.2, **split):
    return holding(records or noise(), **split).forgetting(fraction=fraction)


def test_any_change_misses_the_cache_and_no_change_hits_it(empty_cache):
    records, flipped = noise(), slice(None, None, -1)
    edited = records.x.copy()
    edited[5, 5] += 1
    reordered = Records.of(
        records.x[flipped], records.y[flipped], range(4), ids=records.ids[flipped]
    )
    variants = [
        (RECIPE, request()),
        (RECIPE, request(Records.of(edited, records.y, range(4)))),
        (RECIPE, request(reordered)),
        (RECIPE, request(split_seed=1)),
        (RECIPE, request(fraction=0.3)),
        (replace(RECIPE, seed=1), request()),
        (replace(RECIPE, model={"epochs": 1, "lr": 0.1}), request()),
        (replace(RECIPE, trainer={"gradient_clip_val": 0.1}), request()),
        (replace(RECIPE, trainer={"precision": "bf16-mixed"}), request()),
        (
            replace(RECIPE, network=NETWORK | {"init_args": {"hidden": [8], "dropout": [0.5]}}),
            request(),
        ),
    ]
    first = [references(recipe, data, 1)[0] for recipe, data in variants]
    assert len({reference.path for reference in first}) == len(variants)
    again, second = references(RECIPE, request(), 2)
    assert (again.path, again.seconds) == (first[0].path, first[0].seconds)
    assert same(state(again.network), state(first[0].network))
    assert not same(state(again.network), state(second.network))


NET = """
import os
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self, rate: float = 0.0):
        super().__init__()
        self.a, self.b, self._rate = nn.Linear(40, 8), nn.Linear(8, 4), [rate]

    def forward(self, x):
        from parts.blocks import activate
        h = activate(self.a(x)) * float(os.environ["GAIN"])
        return self.b(F.dropout(h, self._rate[0], self.training))
"""


def test_whatever_changes_the_users_network_misses_the_cache(empty_cache, tmp_path, monkeypatch):
    def reference(gain="1", limit=1000, **arguments):
        # The limit is never reached by the rows that the key tries.
        blocks = "from .limits import LIMIT\nactivate = lambda x: x.clamp(0, LIMIT)"
        files = {
            "cached_net.py": NET,
            "parts/blocks.py": blocks,
            "parts/limits.py": f"LIMIT = {limit}",
        }
        write(tmp_path, files)
        monkeypatch.setenv("GAIN", gain)
        spec = {"class_path": "cached_net.Net", "init_args": arguments}
        return references(replace(RECIPE, network=spec), request(), 1)[0].path

    write(tmp_path, {"parts/__init__.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    paths = [reference(), reference(rate=0.5), reference(gain="2"), reference(limit=999)]
    assert len(set(paths)) == 4
    assert reference() == paths[0]


def test_a_hook_misses_the_output_cache(empty_cache):
    data, network = request(), MLP((40,), 4)
    eval_set = eval_set_of(data, "audit")
    before = observe(network, data, eval_set, None, cached=True).logits
    network.register_forward_hook(lambda _, x, logits: 2 * logits)
    assert observe(network, data, eval_set, None, cached=True).logits == pytest.approx(2 * before)


def test_changed_weights_miss_the_output_cache(empty_cache):
    data, network = request(), MLP((40,), 4)
    eval_set = eval_set_of(data, "audit")
    before = observe(network, data, eval_set, None, cached=True).logits
    network.head.bias.data += 1
    after = observe(network, data, eval_set, None, cached=True).logits
    assert after == pytest.approx(before + 1, abs=1e-5)


def test_a_damaged_entry_is_rebuilt(empty_cache):
    def fetch():
        return cache.fetch_arrays("test", "key", "data", lambda: {"a": np.arange(1000)})["a"]

    fetch()
    (file,) = empty_cache.rglob("arrays.npz")
    content = bytearray(file.read_bytes())
    content[2000] ^= 1
    file.write_bytes(content)
    assert np.array_equal(fetch(), np.arange(1000))


def test_an_interrupted_build_leaves_nothing(empty_cache):
    def build(folder):
        (folder / "half").write_text("x")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fetch("test", "key", build)
    assert not list(empty_cache.rglob("half"))
