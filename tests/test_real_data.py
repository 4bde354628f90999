"""Runs when VESTIGE_TEST_DATA names a folder of real data."""

import numpy as np
import pytest
from helpers import history, report, vestige
from torchvision.datasets.mnist import read_image_file

from vestige.datamodules import MNIST, Location30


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
    assert list((folder / "run" / "tensorboard" / "retrain").glob("events.*"))
    assert len(history(folder / "run")) > 1
    return report(folder / "report")


def test_mnist_is_read_as_torchvision_reads_it(real_data, tmp_path):
    import gzip

    data = MNIST(root=real_data / "mnist")
    raw = tmp_path / "images"
    raw.write_bytes(gzip.decompress((real_data / "mnist/t10k-images-idx3-ubyte.gz").read_bytes()))
    assert (len(data.rows.train), len(data.rows.test)) == (60000, 10000)
    assert np.array_equal(data.records.x[data.rows.test, 0], read_image_file(str(raw)))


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
    audited = job(tmp_path, training, "--model SFTC --forget.fraction 0.2", 6)
    assert audited["controls"][0]["metrics"]["mia/forget_accuracy"] >= 0.70
    for retrain in audited["retrains"]:
        assert retrain["metrics"]["mia/forget_accuracy"] == pytest.approx(0.5, abs=0.05)
