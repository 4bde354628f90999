import numpy as np
import pytest
import torch
from helpers import holding, noise
from hypothesis import given
from hypothesis import strategies as st

from vestige.core.errors import InputError
from vestige.datamodules import MNIST, Digits, InMemory, Loader, Pass, Records
from vestige.datamodules.eval_sets import eval_set_of

CPU = torch.device("cpu")


@given(st.integers(0, 1000), st.floats(0.1, 0.4), st.floats(0, 0.4))
def test_splits_are_disjoint_stratified_and_independent_of_row_order(seed, test, shadow):
    records = noise(seed=seed)
    order = np.random.default_rng(seed).permutation(len(records))
    permuted = Records.of(records.x[order], records.y[order], range(4), ids=records.ids[order])
    options = {"test_fraction": test, "shadow_fraction": shadow, "split_seed": seed}
    a, b = (holding(r, **options).forgetting(fraction=0.25) for r in (records, permuted))
    names = ("retain", "forget", "test", "shadow")
    assert sorted(np.concatenate([getattr(a.rows, n) for n in names])) == list(range(600))
    for name in names:
        assert set(records.ids[getattr(a.rows, name)]) == set(permuted.ids[getattr(b.rows, name)])
    expected = np.bincount(records.y) * test
    assert np.bincount(records.y[a.rows.test]) == pytest.approx(expected, abs=1.5)
    ids = [data.records.ids[eval_set_of(data, "audit").rows].tolist() for data in (a, b)]
    assert ids[0] == ids[1]


def test_seeds_change_splits_and_requests():
    assert not np.array_equal(Digits().rows.test, Digits(split_seed=1).rows.test)
    first, second = (Digits().forgetting(fraction=0.2, seed=s).rows.forget for s in (0, 1))
    assert len(first) == 180
    assert len(np.intersect1d(first, second)) < 60


@pytest.mark.parametrize("request_", [{"classes": [3, "5"]}, {"fraction": 0.2}])
def test_rows_that_choose_never_judge(request_):
    data = Digits().forgetting(**request_)
    monitor, audit = eval_set_of(data, "monitor"), eval_set_of(data, "audit")
    assert not np.isin(monitor.rows, np.delete(audit.rows, audit.monitored)).any()
    forgotten = np.concatenate([eval_set.rows[eval_set.forget] for eval_set in (monitor, audit)])
    assert np.array_equal(np.sort(forgotten), data.rows.forget)
    assert len(monitor.forget) == round(0.3 * len(forgotten))
    assert not np.isin(audit.labels[audit.test], data.rows.classes).any()
    assert not np.isin(audit.rows[audit.unseen], data.rows.train).any()


def test_classes_go_by_name_before_number():
    records = noise()
    words = holding(Records.of(records.x, records.y, ["ant", "Bee", "cat", "dog"]))
    assert words.forgetting(classes=["bee", 3]).rows.classes == (1, 3)
    numbers = holding(Records.of(records.x, records.y, [1, 2, 3, 4]))
    assert numbers.forgetting(classes=[3]).rows.classes == (2,)
    with pytest.raises(InputError, match="no class '0'"):
        numbers.forgetting(classes=[0])


@given(st.integers(1, 300), st.integers(2, 70))
def test_a_pass_gives_each_row_once_and_no_lone_last_row(count, batch_size):
    data = holding(noise()).forgetting(fraction=0.5)
    rows = data.rows.train[:count]
    loader = Loader(data, [Pass(rows, batch_size)], CPU)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert sorted(torch.cat([batch.rows for batch in batches]).tolist()) == rows.tolist()
    assert len(batches[-1].y) > 1 or count == 1
    last = batches[-1]
    assert np.array_equal(last.x, data.records.x[last.rows.numpy()])
    assert np.array_equal(last.forget, np.isin(last.rows, data.rows.forget))


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    image = torch.arange(1, 17, dtype=torch.uint8).view(1, 1, 4, 4)
    data = MNIST(mean=(0,), std=(1 / 255,), flip=True, shift=1)
    seen = data.transform(image.repeat(500, 1, 1, 1), torch.Generator().manual_seed(0))
    padded = torch.nn.functional.pad(image, [1] * 4)[0, 0]
    crops = [padded[i : i + 4, j : j + 4] for i in range(3) for j in range(3)]
    expected = {tuple(v.flatten().tolist()) for crop in crops for v in (crop, crop.flip(1))}
    assert {tuple(row.flatten().round().tolist()) for row in seen} == expected
    assert torch.allclose(data.transform(image, None), image.float())


@given(st.integers(0, 1000), st.booleans())
def test_in_users_data_no_rows_side_depends_on_another(seed, grouped):
    rng = np.random.default_rng(seed)
    x, ids, stay = rng.normal(size=(400, 2)), np.arange(400), rng.random(400) < 0.8
    sides = []
    for rows in (ids, ids[stay]):
        groups = rows // 3 if grouped else None
        data = InMemory(
            x[rows], rng.integers(3, size=len(rows)), ids=rows, groups=groups, split_seed=seed
        )
        sides.append(set(rows[data.rows.test]) & set(ids[stay]))
        assert len(data.rows.test) / len(rows) == pytest.approx(0.2, abs=0.13)
    assert sides[0] == sides[1]
