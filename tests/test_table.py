import csv
import gzip
import io
import json
import unicodedata
from datetime import date
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from fakes import customers
from helpers import three_commands
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from vestige.core.errors import InputError
from vestige.datamodules import Table
from vestige.datamodules.readers import sheets
from vestige.datamodules.readers.cells import Column
from vestige.datamodules.readers.sheets import parse_sheet

ROWS = customers()
COLUMNS = {"label": "churned", "id": "row_id", "group": "customer_id"}


def text(rows=ROWS, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def changed(column, change, only=None):
    at = ROWS[0].index(column)
    body = [
        [*r[:at], change(r[at]) if only in (None, k) else r[at], *r[at + 1 :]]
        for k, r in enumerate(ROWS[1:])
    ]
    return [ROWS[0], *body]


def dates(form):
    return text(changed("joined", lambda day: date.fromisoformat(day).strftime(form)))


def load(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Table(path=path, **COLUMNS | options)


def inputs(data):
    return data.inputs(np.arange(len(data.records))).numpy()


EUROPEAN = str.maketrans(",.", ".,")
SAME = {
    "semicolons": text(delimiter=";"),
    "tabs": text(delimiter="\t"),
    "decimal commas": text(changed("income", lambda v: v.replace(".", ",")), delimiter=";"),
    "quoted decimal commas": text(changed("income", lambda v: v.replace(".", ","))),
    "thousands": text(changed("income", lambda v: f"${float(v):,.2f}")),
    "thousands points": text(changed("income", lambda v: f"{float(v):,.2f}".translate(EUROPEAN))),
    "byte-order mark": "\ufeff" + text(),
    "UTF-16": text(delimiter="\t").encode("utf-16"),
    "spaces": text(changed("age", lambda v: v or "NA"), delimiter=" "),
    "aligned": "".join("".join(f"{v or '?':>12}" for v in row) + " \n" for row in ROWS),
    "CRLF": text(lineterminator="\r\n"),
    "blank rows": text([ROWS[0], [], *ROWS[1:9], [""] * 7, ["  "], *ROWS[9:], []]),
    "title": 'Customers, "2024\n\nExported;today\n' + text(),
    "header case": text([[name.upper().replace("_", " ") + " " for name in ROWS[0]], *ROWS[1:]]),
    "trailing separator": text([[*row, ""] for row in ROWS]),
    "pandas index": text([[k or "", *row] for k, row in enumerate(ROWS)]),
    "n/a": text(changed("age", lambda v: v or "N/A")),
    "value case": text(changed("city", lambda v: f" {v.upper()} ", only=0)),
    "label case": text(changed("churned", str.upper, only=0)),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "day first": dates("%d/%m/%Y"),
    "month first": dates("%m/%d/%Y"),
    "month name": dates("%d %b %Y"),
}
REFUSED = {
    "row 4 has 8 fields": text([*ROWS[:3], [*ROWS[3], "x"], *ROWS[4:]]),
    "row 4 has 6 fields": text([*ROWS[:3], ROWS[3][:-1], *ROWS[4:]]),
    r"'0000' repeat, first at .*row 2 and .*row 5": text(changed("row_id", lambda v: "0000", 3)),
    r"row 5, column 'income': 'about 3'": text(changed("income", lambda v: "about 3", 3)),
    r"row 5, column 'income': 'inf'": text(changed("income", lambda v: "inf", 3)),
    r"row 5, column 'income': '1,5'": text(changed("income", lambda v: "1,5", 3)),
    r"row 5, column 'joined': '2020-02-31'": text(changed("joined", lambda v: "2020-02-31", 3)),
    "row 5 has no churned": text(changed("churned", lambda v: "", 3)),
    "'NaN' is a missing label": text(changed("churned", lambda v: "NaN", 3)),
    "decimals or thousands": text(changed("income", lambda v: "1,234")),
    "--data.date_format": text(changed("joined", lambda v: f"0{v[-1].replace('0', '1')}/02/2020")),
    "holds totals": text([*ROWS, ["Total", "x", "1", "2", "x", "", "no"]]),
    "column 'city' has 240 different": text(
        [ROWS[0], *([*r[:4], f"n{r[0]}", *r[5:]] for r in ROWS[1:])]
    ),
    "no column 'churned'": text([row[:-1] for row in ROWS]),
    "two columns named 'age'": text([[*row, row[2].upper()] for row in ROWS]),
    "seems to have no header.*--data.columns": text(ROWS[1:]),
    "row 7 has 6 fields.*write NA": text(delimiter=" ", lineterminator=" \n"),
    "row 242 repeats the header": text() + text(customers(9, seed=1)),
    "no rows": text(ROWS[:1]),
    "is empty": "",
    "is not utf-8 text": text().encode("cp1252"),
    "CSV UTF-8": text().encode("utf-16-le"),
    "Check its quotes": text().replace("Lyon", '"Lyon', 1),
}


@pytest.mark.parametrize("variant", SAME)
def test_saved_another_way_gives_the_same_records(tmp_path, variant):
    clean = load(tmp_path, text())
    expected = clean.fingerprint, inputs(clean)
    other = load(tmp_path, SAME[variant])
    assert other.fingerprint == expected[0]
    assert np.array_equal(inputs(other), expected[1])


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_named(tmp_path, cause):
    with pytest.raises(InputError, match=cause) as error:
        _ = load(tmp_path, REFUSED[cause]).records
    assert "table.csv" in str(error.value)


def test_options_settle_what_the_file_leaves_open(tmp_path):
    content = text(changed("income", lambda v: "1,234"))
    for decimal, value in (("point", 1234), ("comma", 1.234)):
        data = load(tmp_path, content, decimal=decimal, scale="none")
        assert inputs(data)[0, 1] == pytest.approx(value)
    content = text(changed("joined", lambda v: "01/02/1970"))
    assert inputs(load(tmp_path, content, date_format="%d/%m/%Y", scale="none"))[0, 2] == 31
    assert len(load(tmp_path, text().encode("cp1252"), encoding="cp1252").records) == 240


def test_inputs_equal_scikit_learns_fitted_on_the_training_rows(tmp_path):
    data = load(tmp_path, text(), ignore=("joined",))
    frame = pd.read_csv(data.path)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    steps = ColumnTransformer([("n", numbers, ["age", "income"]), ("c", OneHotEncoder(), ["city"])])
    expected = steps.fit(frame.iloc[data.rows.train]).transform(frame)
    assert inputs(data) == pytest.approx(expected, abs=1e-5)
    assert data.records.classes == ["no", "yes"]


def test_parquet_equals_csv(tmp_path):
    data = load(tmp_path, text())
    pd.read_csv(data.path, dtype={"row_id": str}, parse_dates=["joined"]).to_parquet(
        tmp_path / "t.parquet"
    )
    assert (
        Table(path=tmp_path / "t.parquet", **COLUMNS).records.fingerprint
        == data.records.fingerprint
    )


def test_columns_stand_in_for_a_header(tmp_path):
    expected = load(tmp_path, text()).fingerprint
    for content in (text(ROWS[1:]), text(ROWS[1:], delimiter=";"), text()):
        assert load(tmp_path, content, columns=ROWS[0]).fingerprint == expected
    with pytest.raises(InputError, match="row 1 looks like a header"):
        _ = load(tmp_path, text([list("abcdefg"), *ROWS[1:]]), columns=ROWS[0]).records
    with pytest.raises(InputError, match=r"row 1 has 7 fields, but --data\.columns has 8"):
        _ = load(tmp_path, text(ROWS[1:]), columns=[*ROWS[0], "more"]).records


def test_unused_columns_may_share_a_name(tmp_path):
    expected = load(tmp_path, text()).fingerprint
    content = text([[*ROWS[0], "note", "Note"], *([*row, "a", "b"] for row in ROWS[1:])])
    assert load(tmp_path, content, ignore=("note",)).fingerprint == expected
    assert load(tmp_path, content, features=ROWS[0][2:6]).fingerprint == expected


def test_gzip_and_workbooks_equal_csv(tmp_path):
    data = load(tmp_path, text())
    packed, book = tmp_path / "t.csv.gz", tmp_path / "t.xlsx"
    packed.write_bytes(gzip.compress(text().encode()))
    frame = pd.read_csv(data.path, dtype={"row_id": str}, parse_dates=["joined"])
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame({"About": ["Customers"]}).to_excel(writer, sheet_name="Notes")
        frame.to_excel(writer, sheet_name="Data", startrow=2, index=False)
    for path in (packed, book):
        assert Table(path=path, **COLUMNS).fingerprint == data.fingerprint
        path.write_bytes(path.read_bytes()[:-99])
        with pytest.raises(InputError, match="damaged"):
            _ = Table(path=path, **COLUMNS).records
    with pd.ExcelWriter(book) as writer:
        for title in ("May", "June"):
            frame.to_excel(writer, sheet_name=title)
    with pytest.raises(InputError, match="sheets 'May', 'June', and 2 of them"):
        _ = Table(path=book, **COLUMNS).records


def test_a_workbooks_numbers_have_no_decimal_mark_to_mistake(tmp_path):
    path, cells = tmp_path / "t.xlsx", {"y": [0, 1], "a": [1.234, 2.345], "b": ["1,5", "2,5"]}
    pd.DataFrame(cells).to_excel(path, index=False)
    assert Table(path=path, label="y").records.x.tolist() == [[1.234, 1.5], [2.345, 2.5]]
    pd.DataFrame(cells | {"b": [1, "=B3*2"]}).to_excel(path, index=False)
    with pytest.raises(InputError, match="row 3 has a formula that was never calculated"):
        _ = Table(path=path, label="y").records


@pytest.mark.parametrize(
    "name", ["José", "Nguyễn", "Peña", "ß", "李", "a\u200bb", "coding: cp1252 é"]
)
def test_short_files_are_read_right_or_refused(name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert parse_sheet(f"a\n{name}".encode(encoding), "t", ["a"]).texts("a") == [name]
    with pytest.raises(InputError, match=r"--data\.encoding"):
        parse_sheet(f"a\n{name}é".encode("cp1252", "ignore"), "t", ["a"])


def test_ids_are_text(tmp_path):
    records = load(tmp_path, text(changed("row_id", lambda v: "7", only=0))).records
    assert records.ids[[0, 7]].tolist() == ["7", "0007"]


def test_a_held_out_file_is_matched_by_column_name(tmp_path):
    held_out = customers(90, seed=1)
    (tmp_path / "a.csv").write_text(text(held_out), "utf-8")
    (tmp_path / "b.csv").write_text(text([row[::-1] for row in held_out], delimiter=";"), "utf-8")
    a, b = (load(tmp_path, text(), test_path=tmp_path / name) for name in ("a.csv", "b.csv"))
    assert a.records.fingerprint == b.records.fingerprint
    assert (len(a.rows.train), len(a.rows.test)) == (240, 90)
    options = "--data Table --data.label churned --data.id row_id --data.group customer_id"
    files = "--data.path", a.path, "--data.test_path", b.test_path
    three_commands(tmp_path, options, *files, request="--forget.fraction 0.2")
    fitted = json.loads((tmp_path / "run" / "preprocessing.json").read_bytes())
    assert fitted["inputs"][-1]["categories"] == ["Lyon", "Paris", "Évry"]


CELLS = st.text(
    st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(',;"\n'), max_size=8
)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_any_text_survives_a_round_trip(cells, separator):
    rows = [["id", "a", "b"], *([f"r{k}", *pair] for k, pair in enumerate(cells))]
    content = text(rows, delimiter=separator, quoting=csv.QUOTE_ALL).encode()
    texts, codes = parse_sheet(content, "t", ["id", "a", "b"]).distinct("b")
    assert [texts[c] for c in codes] == [unicodedata.normalize("NFC", b).strip() for _, b in cells]


@given(st.lists(st.floats(-1e12, 1e12), min_size=1), st.sampled_from(["{!r}", "{:,.3f}", "{:e}"]))
def test_any_number_survives_either_decimal_mark(values, form):
    written = [form.format(value) for value in values]
    expected = [float(number.replace(",", "")) for number in written]
    for mark, texts in ((".", written), (",", [number.translate(EUROPEAN) for number in written])):
        assert Column(None, "x", texts, np.arange(len(texts))).numbers(mark).tolist() == expected


LINE = st.lists(st.sampled_from(["a", "b", " a", "1 ", "", "é", "\t"]), min_size=1, max_size=3)


@given(
    st.lists(st.one_of(LINE, st.just(["x", " y"])), min_size=1, max_size=4),
    st.sampled_from([",", ", ", ";"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
@example([["x", " y"], ["z", ""]], ",", "\r\n", False)
@example([["x", "y"], ["a", "b"]], ",", "\n", True)
@example([["x", "y"], [" ", ""]], ",", "\n", True)
def test_the_quick_reader_agrees_with_the_careful_one(rows, separator, end, raw):
    content = "".join(separator.join(row) + end for row in [["a", "b"], *rows]).encode("utf-8-sig")

    def read():
        try:
            sheet = sheets.parse_sheet(content, "file", ["a"], raw=raw)
        except InputError as error:
            return str(error)
        return sheet.header, [column.to_pylist() for column in sheet.cells], sheet.lines.tolist()

    quick = read()
    with mock.patch.object(sheets, "_regular", return_value=None):
        assert quick == read()
