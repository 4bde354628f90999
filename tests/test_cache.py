from dataclasses import replace

import numpy as np
import pytest
from helpers import holding, noise, same, state

from vestige.callbacks.observe import observe
from vestige.datamodules import Records
from vestige.datamodules.panels import panel_of
from vestige.networks import MLP
from vestige.store import cache
from vestige.workflows.recipe import Recipe
from vestige.workflows.references import references

NETWORK = {"class_path": "vestige.networks.MLP", "init_args": {"hidden": [8]}}
RECIPE = Recipe({}, NETWORK, {"epochs": 1}, seed=0)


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


def test_changed_weights_miss_the_output_cache(empty_cache):
    data, network = request(), MLP((40,), 4)
    panel = panel_of(data, "audit")
    before = observe(network, data, panel, None, cached=True).logits
    network.head.bias.data += 1
    after = observe(network, data, panel, None, cached=True).logits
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
