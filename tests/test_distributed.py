import pytest
import torch
from helpers import (
    METHODS,
    NETWORKS,
    ROOT,
    history,
    manifest,
    mostly_slow,
    python,
    same,
    state,
    trained,
)


@pytest.mark.parametrize("extent", mostly_slow(["quick", "whole"], "quick"))
def test_two_ranks_agree_with_each_other_and_with_one(tmp_path, original, extent):
    torch.save({kind: state(trained(kind)) for kind in NETWORKS}, tmp_path / "starts.pt")
    for ranks in (1, 2):
        python(ROOT / "tests" / "two_ranks.py", tmp_path, original, ranks, extent, cwd=tmp_path)
    names = ("0 of 1", "0 of 2", "1 of 2")
    alone, first, second = (torch.load(tmp_path / f"{name}.pt") for name in names)

    runs = [key for key in alone if key.startswith("weights/")]
    assert [key for key in runs if not same(first[key], second[key])] == []
    assert [key for key in runs if not same(first[key], alone[key], 1e-4)] == []

    assert first["stop"] == second["stop"] == alone["stop"]
    assert 1 < alone["stop"][0] < 30
    assert first["history"] == second["history"]
    for row, expected in zip(first["history"], alone["history"], strict=True):
        assert row == pytest.approx(expected, abs=1e-4)

    for count in (1, 7):
        key = f"scored/{count}"
        assert len(first[key][0]) == count
        assert torch.allclose(first[key][0], alone[key][0], atol=1e-3)
        assert first[key][1] + second[key][1] == alone[key][1]

    for name in ("train", *(("Retrain", "SCRUB", "SSD") if extent == "quick" else METHODS)):
        assert manifest(tmp_path / name)["status"] == "done"
        assert [row["epoch"] for row in history(tmp_path / name)][:2] == [0, 1]
