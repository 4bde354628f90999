"""Runs when VESTIGE_TEST_DATA names a folder of real data."""

import gzip
import shutil
import zipfile

import numpy as np
import pytest
from fakes import picture, write
from helpers import history, mostly_slow, report, three_commands, vestige
from torchvision.datasets.mnist import read_image_file

from vestige.core.errors import InputError
from vestige.datamodules import COVID19, MNIST, BrainTumor, Location30, ModelNet10, MuFac
from vestige.recipes.trained import Trained


def job(folder, training, unlearning, references):
    extra = f"--references {references}"
    assert vestige("train", *training, "--out", folder / "original") == 0
    assert (
        vestige(
            "unlearn --original", folder / "original", unlearning, extra, "--out", folder / "run"
        )
        == 0
    )
    assert vestige("audit", folder / "run", extra, "--out", folder / "report") == 0
    assert list((folder / "run" / "tensorboard" / "references").glob("events.*"))
    assert len(history(folder / "run")) > 1
    return report(folder / "report")


def test_mnist_is_read_as_torchvision_reads_it(real_data, tmp_path):
    data = MNIST(root=real_data / "mnist")
    raw = tmp_path / "images"
    raw.write_bytes(gzip.decompress((real_data / "mnist/t10k-images-idx3-ubyte.gz").read_bytes()))
    assert (len(data.rows.train), len(data.rows.test)) == (60000, 10000)
    assert np.array_equal(data.records.x[data.rows.test, 0], read_image_file(str(raw)))


@pytest.mark.slow
def test_mnist_class(real_data, tmp_path):
    training = "--config mnist --data.train_rows 3000 --data.test_rows 2000 --data.root"
    unlearning = "--model NegGrad --forget.classes [3] --trainer.max_epochs 3"
    audited = job(tmp_path, (training, real_data / "mnist"), unlearning, 2)
    assert audited["controls"][0]["metrics"]["accuracy/forget"] > 0.85
    assert audited["retrains"][0]["metrics"]["accuracy/forget"] == 0


def test_location30_records(real_data, tmp_path):
    archive = real_data / "dataset_location.tgz"
    assert Location30(root=archive).records.x.shape == (5010, 446)
    training = "--config location30 --data.root", archive
    audited = job(tmp_path, training, "--model SFTC --forget.fraction 0.2", 4)
    assert audited["controls"][0]["metrics"]["mia/forget_accuracy"] == pytest.approx(0.7, abs=0.05)
    assert audited["candidates"][0]["metrics"]["trace/low"] > 0.1
    for retrain in audited["retrains"]:
        assert retrain["metrics"]["mia/forget_accuracy"] == pytest.approx(0.5, abs=0.05)
        assert retrain["metrics"]["trace/share"] == pytest.approx(0, abs=0.1)


SAMPLES = {
    "cifar10": ("cifar10-jpeg.tar.gz", 60000, 10),
    "cifar100": ("cifar100-png-subset.tar.gz", 12000, 100),
    "brain_tumor": ("brain-tumor-64px.zip", 7023, 4),
    "covid19": ("covid19-64px.zip", 4000, 4),
    "modelnet10": ("modelnet10-subset.zip", 129, 10),
    "yahoo_answers": ("yahoo-answers-subset.tar.gz", 7500, 10),
}


@pytest.mark.parametrize("name", mostly_slow(SAMPLES, "modelnet10", "yahoo_answers"))
def test_each_sample_trains_unlearns_and_audits(real_data, tmp_path, name):
    file, rows, classes = SAMPLES[name]
    few = f"--config {name} --data.train_rows 300 --data.test_rows 300 --data.root"
    three_commands(tmp_path, few, real_data / file)
    records = Trained.open(tmp_path / "original").data.records
    assert (len(records), len(records.classes)) == (rows, classes)


def test_brain_tumor_copies_are_kept_out_of_the_non_members(real_data):
    rows = BrainTumor(root=real_data / "brain-tumor-64px.zip").rows
    assert (len(rows.train), len(rows.test)) == (5712, 1311)
    assert len(rows.test) - len(rows.unseen) >= 103


def test_full_size_medical_files(real_data, tmp_path):
    shutil.unpack_archive(real_data / "medical-originals.zip", tmp_path)
    data = BrainTumor(root=tmp_path / "brain-tumor-nickparvar")
    assert len(data.records) == 29
    assert "Testing/meningioma/Te-me_0135.jpg" not in data.records.ids[data.rows.unseen]
    assert len(BrainTumor(root=tmp_path / "brain-tumor-sartaj").records) == 16
    assert len(COVID19(root=tmp_path / "COVID-19_Radiography_Dataset").records) == 22
    with pytest.raises(InputError, match="one dataset"):
        _ = BrainTumor(root=tmp_path).records


@pytest.mark.parametrize("render", ["depth", "vertices"])
def test_modelnet_quirks(real_data, tmp_path, render):
    for name in ("subset", "quirks"):
        shutil.unpack_archive(real_data / f"modelnet10-{name}.zip", tmp_path)
    records = ModelNet10(root=tmp_path, render=render).records
    images = dict(zip(records.ids, records.x, strict=True))
    glued = [name for name in images if "_glued" in name]
    assert (len(images), len(glued)) == (132, 3)
    assert all(np.array_equal(images[name], images[name.replace("_glued", "")]) for name in glued)


def test_mufac_labels_give_the_fixed_split(real_data, tmp_path):
    with zipfile.ZipFile(real_data / "mufac-labels.zip") as labels:
        files = {name: labels.read(name) for name in labels.namelist()}
    for name, table in list(files.items()):
        for line in table.decode().split()[1:]:
            files[f"{name.split('_')[1]}_images/{line.split(',')[3]}"] = picture(len(files), side=4)
    data = MuFac(root=write(tmp_path / "mufac.zip", files), size=4).forgetting(official=True)
    rows, groups = data.rows, data.records.groups
    sizes = [len(part) for part in (rows.forget, rows.retain, rows.test, rows.unseen)]
    assert sizes == [1500, 8525, 1539, 1504]
    assert (len(set(groups[rows.train])), len(set(groups[rows.forget]))) == (896, 136)
