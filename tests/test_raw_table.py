"""Tables for users' own training code, and the hash of a row."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from test_table import COLUMNS, ROWS, SAME, changed, load, text

from vestige.core.errors import InputError
from vestige.datamodules import Table
from vestige.datamodules.records import TEST, TRAIN, VALIDATION

AS_TEXT = {"row_id": str, "customer_id": str}
CELLS = {
    "Review Text": [" spaces around ", 'a "quote", and\na line', "N/A", "12"],
    "count": ["1", "-2", "9007199254740993", "007"],
    "gappy": ["1", "", "NA", "4"],
    "real": ["0.1", "1e-3", "0.30000000000000004", "-inf"],
    "whole": ["1.0", "2.0", "3.0", "4.0"],
    "flag": ["True", "false", "TRUE", "False"],
    "maybe": ["True", "", "False", "True"],
    "mixed": ["1", "2", "three", "null"],
    "dashes": ["-", "?", "none", "None"],
    "nothing": ["", "", "", ""],
    "tags": ["1,2", "3,4,5", "6", "7,8"],
}


def whole(data):
    return data.frame(np.arange(len(data.records)))


def wide(cells=CELLS):
    extra = [list(cells), *([v[k % 4] for v in cells.values()] for k in range(len(ROWS) - 1))]
    return [[*row, *more] for row, more in zip(ROWS, extra, strict=True)]


@pytest.mark.parametrize(
    "rows",
    [
        wide(),
        [[k - 1 if k else "", *row] for k, row in enumerate(ROWS)],
        [[*row, row[2], row[2], row[2].upper()] for row in ROWS],
        changed("churned", lambda v: {"yes": "1", "no": "0"}[v]),
        changed("churned", lambda v: {"yes": "1.0", "no": "0.0"}[v]),
        changed("churned", lambda v: str(v == "yes")),
    ],
)
def test_a_clean_file_is_what_pandas_reads(tmp_path, rows):
    data = load(tmp_path, text(rows), raw=True)
    assert_frame_equal(whole(data), pd.read_csv(data.path, dtype=AS_TEXT), check_exact=True)


def test_a_frame_has_the_rows_asked_for_and_names_its_roles(tmp_path):
    data = load(tmp_path, text(wide()), text="review_text", classes=("yes", "no"))
    frame = data.frame(np.array([5, 0, 5]))
    assert frame["row_id"].to_dict() == {0: "0005", 1: "0000", 2: "0005"}
    assert frame.attrs == COLUMNS | {"text": "Review Text", "classes": ["yes", "no"]}
    assert (data.raw, data.records.x.shape, data.preprocessing) == (True, (240, 1), None)
    frame.loc[1, "count"] = 99
    view = data.forgetting(fraction=0.1)
    assert view.records.frame is data.records.frame
    assert view.frame(np.array([0]))["count"][0] == 1
    with pytest.raises(InputError, match="no column 'review'"):
        _ = load(tmp_path, text(), text="review").records


@pytest.mark.parametrize(
    "variant",
    ["semicolons", "decimal commas", "thousands points", "title", "trailing separator", "n/a"],
)
def test_saved_another_way_gives_the_same_frame(tmp_path, variant):
    clean = load(tmp_path, text(), raw=True)
    expected = whole(clean), clean.fingerprint
    other = load(tmp_path, SAME[variant], raw=True)
    assert_frame_equal(whole(other), expected[0])
    assert other.fingerprint == expected[1]


def test_labels_are_canonical_and_categorical_columns_are_text(tmp_path):
    data = load(tmp_path, SAME["label case"], raw=True, categorical=("age",))
    assert whole(data)["churned"].tolist() == [row[-1] for row in ROWS[1:]]
    assert whole(data)["age"].fillna("").tolist() == [row[2] for row in ROWS[1:]]


def test_ambiguous_numbers_are_still_refused(tmp_path):
    content = text(changed("income", lambda v: "1,234"))
    with pytest.raises(InputError, match=r"row 2, column 'income'.*--data\.decimal"):
        _ = load(tmp_path, content, raw=True).records
    assert whole(load(tmp_path, content, raw=True, decimal="comma"))["income"][0] == 1.234


def test_a_text_may_be_long(tmp_path):
    rows = [["y", "t"], ["a", "word, " * 30_000], ["b", "short"]]
    (tmp_path / "t.csv").write_text(text(rows))
    assert whole(Table(path=tmp_path / "t.csv", label="y", text="t"))["t"][0] == rows[1][1]


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.read_csv(load(tmp_path, text()).path, dtype=AS_TEXT, parse_dates=["joined"])
    kinds = {"age": "Int16", "income": "float32", "city": "category", "churned": "category"}
    frame = frame.astype(kinds).assign(code="1,007", vector=[[k, 0.5] for k in range(240)])
    frame[:200].to_parquet(tmp_path / "a.parquet")
    frame[200:].set_index("row_id").to_parquet(tmp_path / "b.parquet")
    data = Table(path=tmp_path / "a.parquet", test_path=tmp_path / "b.parquet", raw=True, **COLUMNS)
    assert_frame_equal(whole(data), frame)
    frame[200:].astype({"joined": str}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match="'joined' is of different types"):
        _ = Table(path=data.path, test_path=data.test_path, raw=True, **COLUMNS).records


@pytest.mark.parametrize("raw", [False, True])
def test_validation_rows_follow_the_held_out_ones(tmp_path, raw):
    paths = {"test_path": tmp_path / "b.csv", "validation_path": tmp_path / "c.csv"}
    for path, rows in zip(paths.values(), (ROWS[1:3], ROWS[3:6]), strict=True):
        path.write_text(text([ROWS[0], *rows]), "utf-8")
    data = load(tmp_path, text(), id=None, ignore=("row_id",), raw=raw, **paths)
    assert data.records.parts[239:].tolist() == [TRAIN, *[TEST] * 2, *[VALIDATION] * 3]
    assert data.records.ids[[239, 241, 242]].tolist() == ["239", "test/1", "validation/0"]
    assert np.array_equal(data.records.contents[240:], data.records.contents[:5])
    assert data.sources() == [data.path, *paths.values()]


def test_a_column_that_only_the_training_file_has_is_missing_elsewhere(tmp_path):
    rows = wide({"Review Text": CELLS["Review Text"], "flag": CELLS["flag"], "n": "1234"})
    (tmp_path / "b.csv").write_text(text([row[::-1] for row in [ROWS[0], *ROWS[201:]]]), "utf-8")
    frame = whole(load(tmp_path, text(rows[:201]), raw=True, test_path=tmp_path / "b.csv"))
    assert frame.columns.tolist() == rows[0]
    assert frame.iloc[200:, -3:].isna().all(axis=None)
    assert frame.iloc[3, -3:].tolist() == ["12", False, 4]
    assert frame["income"][239] == float(ROWS[240][3])


def test_the_fingerprint_changes_with_any_cell(tmp_path):
    rows = wide()[:9]
    seen = {load(tmp_path, text(rows), raw=True, ignore=("tags",)).fingerprint}
    other = {"count": "9007199254740992", "flag": "False", "city": rows[3][4].upper()}
    for at, name in enumerate(rows[0]):
        edited = [list(row) for row in rows]
        edited[3][at] = other.get(name, "5")
        seen.add(load(tmp_path, text(edited), raw=True, ignore=("tags",)).fingerprint)
    assert len(seen) == len(rows[0]) + 1


@pytest.mark.parametrize("raw", [False, True])
def test_a_rows_hash_depends_on_that_row_alone(tmp_path, raw):
    before = load(tmp_path, text(), raw=raw).records.contents
    assert len(set(before)) == 240
    newcomer = ["new", "C", "unknown" if raw else "", "1", "Aix", "2020-01-01", "maybe"]
    after = load(tmp_path, text([ROWS[0], newcomer, *ROWS[:100:-1]]), raw=raw).records.contents
    assert np.array_equal(after[1:], before[:99:-1])
    flipped = changed("churned", lambda v: {"yes": "no", "no": "yes"}[v])
    assert not np.isin(load(tmp_path, text(flipped), raw=raw).records.contents, before).any()
    dates = ("day first", "month first", "month name")
    for variant in SAME.keys() - (dates if raw else ()):
        found = load(tmp_path, SAME[variant], raw=raw).records.contents
        assert np.array_equal(found, before), variant
