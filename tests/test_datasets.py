import gzip
import pickle

import fakes
import numpy as np
import pytest
import yaml
from fakes import write
from helpers import history, manifest, mostly_slow, three_commands, vestige
from sklearn.feature_extraction.text import TfidfVectorizer

from vestige import configs
from vestige.core.errors import InputError
from vestige.core.settings import instantiate
from vestige.datamodules import (
    CIFAR10,
    CIFAR100,
    MNIST,
    DataModule,
    Location30,
    MuFac,
    Purchase100,
    Texas100,
    YahooAnswers,
)
from vestige.store import cache

FILES = {
    "mnist": fakes.mnist,
    "cifar10": fakes.cifar,
    "cifar100": lambda: fakes.cifar(100),
    "modelnet10": fakes.modelnet,
    "brain_tumor": lambda: fakes.pictures("{s}/{c}/{i}.jpg", ("Training", "Testing")),
    "covid19": lambda: fakes.pictures("COVID-19_Radiography_Dataset/{c}/images/{c}-{i}.png"),
    "yahoo_answers": fakes.yahoo,
    "mufac": fakes.mufac,
    "purchase100": fakes.purchase,
    "texas100": fakes.texas,
    "location30": lambda: fakes.purchase("bangkok"),
}


def shipped(name, root):
    return instantiate(
        yaml.safe_load(configs.find(name).read_text())["data"], DataModule, root=root
    )


@pytest.mark.parametrize("name", mostly_slow(FILES, *FILES.keys() - {"mufac", "cifar100"}))
def test_every_dataset_trains_unlearns_and_audits(name, tmp_path):
    root = write(tmp_path / "data.tgz", FILES[name]())
    small = "--data.size 32" * (name == "mufac")
    three_commands(
        tmp_path, f"--config {name} {small} --data.root", root, request="--forget.fraction 0.3"
    )


@pytest.mark.parametrize("name", FILES)
def test_archives_and_folders_give_the_same_records(name, tmp_path):
    files = FILES[name]()
    junk = {f"__MACOSX/{path}": b"junk" for path in files} | {".DS_Store": b"junk"}
    roots = [
        write(tmp_path / "folder", files),
        write(tmp_path / "data.zip", files | junk),
        write(tmp_path / "data.tgz", {f"./extra/{path}": v for path, v in files.items()}),
    ]
    assert len({shipped(name, root).records.fingerprint for root in roots}) == 1


@pytest.mark.parametrize("suffix", ["zip", "tgz", "tar"])
@pytest.mark.parametrize(
    "name", ["cifar10", "brain_tumor", "texas100", "yahoo_answers", "modelnet10"]
)
def test_a_truncated_archive_is_named_and_leaves_no_entry(name, suffix, tmp_path, empty_cache):
    root = write(tmp_path / f"data.{suffix}", FILES[name]())
    whole = root.read_bytes()
    root.write_bytes(whole[: len(whole.rstrip(b"\0")) // 2])
    with pytest.raises(InputError, match=rf"data\.{suffix}.* truncated or damaged"):
        _ = shipped(name, root).records
    assert not [path for path in empty_cache.rglob("*/*") if path.is_dir()]


@pytest.mark.parametrize("entry", ["../evil", "/evil", "a/../../evil", "..\\evil"])
@pytest.mark.parametrize("suffix", ["zip", "tgz"])
def test_an_entry_that_escapes_is_named(entry, suffix, tmp_path):
    root = write(tmp_path / f"data.{suffix}", fakes.purchase() | {entry: b"x"})
    with pytest.raises(InputError, match=rf"data\.{suffix} has an entry that escapes.*evil"):
        _ = Purchase100(root=root).records


def test_a_changed_file_is_decoded_again_and_an_unchanged_one_is_not(tmp_path, monkeypatch):
    root = write(tmp_path / "data", fakes.purchase())
    first = Purchase100(root=root).records
    with monkeypatch.context() as patch:
        patch.setattr(Purchase100, "read", None)
        assert Purchase100(root=root, split_seed=3).records.fingerprint == first.fingerprint
    file = root / "dataset_purchase"
    file.write_text("2" + file.read_text()[1:])
    assert Purchase100(root=root).records.y[0] == first.y[0] + 1
    assert len(list((cache.root() / "data").iterdir())) >= 2


def test_mnist_unzipped_under_the_dotted_names(tmp_path):
    plain = {k[:-3].replace("-idx", ".idx"): gzip.decompress(v) for k, v in fakes.mnist().items()}
    roots = write(tmp_path / "a", fakes.mnist()), write(tmp_path / "b", plain)
    assert len({MNIST(root=root).records.fingerprint for root in roots}) == 1


@pytest.mark.parametrize(
    ("cls", "classes", "first"), [(CIFAR10, 10, "data_batch_1"), (CIFAR100, 100, "train")]
)
def test_cifar_planes_are_channels(cls, classes, first, tmp_path):
    files = fakes.cifar(classes)
    batch = pickle.loads(next(v for k, v in files.items() if k.endswith(f"/{first}")))
    records = cls(root=write(tmp_path / "data", files)).records
    assert records.x[3, 1, 2, 5] == batch["data"][3, 1024 + 2 * 32 + 5]
    assert records.classes[records.y[3]] == "kind3"


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    files = fakes.cifar() | {"cifar-10-batches-py/test_batch": pickle.dumps(Trap())}
    with pytest.raises(InputError, match=r"test_batch is not a CIFAR batch: it asks to run"):
        _ = CIFAR10(root=write(tmp_path / "data", files)).records
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("labels", [lambda y: np.eye(4)[y], lambda y: y, lambda y: y + 1])
def test_npz_releases_equal_the_text(labels, tmp_path):
    x, y = fakes.bits()
    np.savez_compressed(tmp_path / "data.npz", features=np.asfortranarray(x), labels=labels(y))
    text = Texas100(root=write(tmp_path / "text", fakes.texas())).records
    assert np.array_equal(text.x, x)
    for cls in (Purchase100, Texas100):
        assert cls(root=tmp_path / "data.npz").records.fingerprint == text.fingerprint


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,0,1", "row 3 has 2 values"),
        ("1" + ",2" * 30, "row 3: every value"),
        ("x,0", "row 3: expected a label"),
    ],
)
def test_a_bad_binary_row_is_named(row, cause, tmp_path):
    rows = fakes.purchase()["dataset_purchase"].splitlines()
    root = write(tmp_path / "data.tgz", {"bangkok": "\n".join([*rows[:2], row, *rows[2:]])})
    with pytest.raises(InputError, match=rf"bangkok in .*data\.tgz, {cause}"):
        _ = Location30(root=root).records


def test_yahoo_is_sparse_tfidf_of_the_training_rows_alone(tmp_path):
    root = write(tmp_path / "csv", fakes.yahoo())
    data = YahooAnswers(root=root)
    records = data.records
    texts = [
        " ".join(r[1:]).replace("\\n", " ") for s in ("train", "test") for r in fakes.questions(s)
    ]
    for view in (data, data.forgetting(fraction=0.9)):
        tfidf = TfidfVectorizer(stop_words="english", sublinear_tf=True)
        expected = tfidf.fit(np.array(texts)[view.rows.retain]).transform(texts).toarray()
        x = view.inputs(np.arange(200)).numpy()
        assert x[:, : expected.shape[1]] == pytest.approx(expected, abs=1e-6)
        assert x.shape[1] == 62
        assert not x[:, expected.shape[1] :].any()
    assert records.x.format == "csr"
    vocabulary = data.preprocessing.fitted["vocabulary"]
    assert "onlytrain" in vocabulary
    assert not {"onlytest", "nthe"} & set(vocabulary)
    assert "nthe" in YahooAnswers(root=root, raw_breaks=True).preprocessing.fitted["vocabulary"]

    shards = write(tmp_path / "parquet", fakes.yahoo_parquet())
    assert YahooAnswers(root=shards).records.fingerprint == records.fingerprint
    few = YahooAnswers(root=root, train_per_class=4, test_per_class=2)
    assert np.bincount(few.records.y[few.rows.train]).tolist() == [4] * 10


def test_a_ragged_yahoo_row_is_named(tmp_path):
    files = fakes.yahoo()
    files["yahoo_answers_csv/test.csv"] += '"1","only a title"\n'
    with pytest.raises(InputError, match=r"test\.csv, row 101: it has 2"):
        _ = YahooAnswers(root=write(tmp_path / "data", files)).records


def test_mufac_has_identities_and_the_authors_roles(tmp_path):
    data = MuFac(root=write(tmp_path / "data", fakes.mufac()), size=16)
    records, rows = data.records, data.rows
    assert len(set(records.groups[rows.train])) == 12
    assert records.groups[0] == "F000/D"
    assert records.ids[rows.test[0]].startswith("val_images/")
    assert records.ids[rows.unseen[0]].startswith("test_images/")
    monitor, audit = data.monitor_and_audit(rows.unseen)
    assert len(monitor) > 0
    assert not set(records.groups[monitor]) & set(records.groups[audit])


def test_the_mia_defence_split_has_the_papers_sizes(tmp_path):
    x, y = fakes.bits(50000, 64)
    np.savez(tmp_path / "data.npz", features=x, labels=y)
    data = shipped("mia-defence/1c", tmp_path / "data.npz")
    data.first_rows = None
    rows = data.forgetting(fraction=0.2).rows
    sizes = [len(part) for part in (rows.unseen, rows.shadow, rows.test, rows.retain, rows.forget)]
    assert sizes == [10000, 20000, 4000, 12800, 3200]


def test_copies_are_no_non_members_and_twins_are_reported(tmp_path, capsys):
    files = fakes.pictures("{s}/{c}/{i}.png", ("Training", "Testing"))
    files["Testing/a/0.png"] = files["Training/a/0.png"]
    for i in range(12):
        files[f"Training/b/copy{i}.png"] = files[f"Training/b/{i}.png"]
    root = write(tmp_path / "data", files)
    data = shipped("brain_tumor", root)
    assert data.records.ids[np.setdiff1d(data.rows.test, data.rows.unseen)] == ["Testing/a/0.png"]
    audited = three_commands(
        tmp_path, "--config brain_tumor --data.root", root, request="--forget.fraction 0.3"
    )
    assert audited["twins"] == manifest(tmp_path / "run")["twins"] != {}
    assert all(
        a.replace("copy", "") == b[0].replace("copy", "") for a, b in audited["twins"].items()
    )
    assert "exact copy" in capsys.readouterr().out


def test_training_stops_at_the_chosen_gap_and_references_train_as_long(tmp_path):
    root = write(tmp_path / "data", fakes.purchase())
    assert (
        vestige(
            "train --config purchase100 --trainer.max_epochs 99 --target_gap 0.4 --data.root",
            root,
            "--out",
            tmp_path / "run",
        )
        == 0
    )
    gaps = [row["accuracy/retain"] - row["accuracy/test"] for row in history(tmp_path / "run")]
    assert gaps[-1] >= 0.4 > max(gaps[:-1])
    assert manifest(tmp_path / "run")["recipe"]["model"]["stop_after"] == len(gaps) - 1
