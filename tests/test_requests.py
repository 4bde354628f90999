"""A request forgets those who asked: all of them, and nobody else."""

import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from vestige.core.errors import InputError
from vestige.datamodules import InMemory, Table
from vestige.datamodules.readers.spellings import other_spellings


def table(tmp_path, id_="row_id", group="customer_id"):
    rows = "".join(f"{k},{1000 + k // 3},{k % 7},{k % 2}\n" for k in range(1, 91))
    (tmp_path / "t.csv").write_text(f"{id_},{group or 'z'},x,y\n" + rows)
    return Table(path=tmp_path / "t.csv", label="y", id=id_, group=group, test_fraction=0.1)


def forgotten(data, tmp_path, way, text, **options):
    (tmp_path / "file.csv").write_text(text)
    rows = data.forgetting(**{way: tmp_path / "file.csv"}, **options).rows
    gone = np.setdiff1d(np.arange(len(data.records)), np.union1d(rows.retain, rows.test))
    return data.records.ids[gone].tolist()


TICKETS = "id,customer_id,asked\n1,1010,2026-01-01\n2,1020,2026-01-02\n"


@pytest.mark.parametrize(
    ("columns", "text", "options", "cause"),
    [
        ({}, TICKETS, {}, "is no record of customer_id '1010'"),
        ({}, TICKETS, {"column": "id"}, "Use --forget.groups"),
        ({"id_": "id"}, TICKETS, {}, "Use --forget.groups"),
        ({"id_": "id", "group": None}, TICKETS, {}, "may be tickets'"),
        ({}, "ID;Email;Asked\n1;a@example.com;May\n", {}, "--forget.column"),
        ({}, "1,002\n", {}, "one number or several"),
        ({}, "17,0\n", {}, "one number or several"),
        ({}, "row_id,day\n1,May\nrow_id,day,note\n2,June,x\n", {}, "'row_id' twice"),
    ],
)
def test_ticket_numbers_are_not_taken_for_record_ids(tmp_path, columns, text, options, cause):
    with pytest.raises(InputError, match=cause):
        forgotten(table(tmp_path, **columns), tmp_path, "ids", text, **options)


def test_exports_that_say_what_they_mean_are_read(tmp_path):
    data = table(tmp_path)
    assert forgotten(data, tmp_path, "groups", TICKETS) == ["30", "31", "32", "60", "61", "62"]
    assert forgotten(data, tmp_path, "ids", "id,row_id\n1,30\n2,60\n") == ["30", "60"]
    assert forgotten(data, tmp_path, "ids", "id,customer_id\n30,1010\n60,1020\n") == ["30", "60"]
    assert forgotten(data, tmp_path, "ids", "id,why\n30,a\n60,b\n", column="id") == ["30", "60"]


def people(*names):
    groups = [*names, *(f"p{k}" for k in range(40 - len(names)))]
    x, y = np.arange(80.0).reshape(40, 2), np.arange(40) % 2
    return InMemory(x, y, groups=groups, x_test=-x, y_test=y, groups_test=np.arange(500, 540))


@pytest.mark.parametrize(
    ("asked", "other"),
    [
        ("ann@example.com", "Ann@Example.com"),
        ("17", "17.0"),
        ("17.0", "017"),
        ("123000000000", "1.23E+11"),
        ("Ann Lee", "Ann\u00a0 Lee\u200b"),
        ("17", "'17"),
        ("Jose O'Neil", "José O’Neil"),
        ("ann@example.com", "ann@example.com;"),
    ],
)
def test_another_spelling_of_a_person_stops_the_run(asked, other):
    data = people(asked, other)
    with pytest.raises(InputError, match="exact_spelling") as error:
        data.forgetting(groups=[asked])
    assert repr(other) in str(error.value)
    assert data.forgetting(groups=[asked, other]).rows.forget.tolist() == [0, 1]
    assert data.forgetting(groups=[asked], exact_spelling=True).rows.forget.tolist() == [0]


def asked(path, content=None, **options):
    if content is not None:
        path.write_bytes(content)
    data = people("José", "Ann", "Lee", "Ann Lee", "C1")
    return data.records.groups[data.forgetting(groups=path, **options).rows.forget].tolist()


@pytest.mark.parametrize("text", ["José\r\nAnn Lee", "day\tgroup\n1\tJosé\n2\tAnn Lee\n"])
def test_encodings_and_gzip(tmp_path, text):
    assert asked(tmp_path / "a.txt", text.encode("utf-16")) == ["José", "Ann Lee"]
    assert asked(tmp_path / "a.txt.gz", gzip.compress(text.encode())) == ["José", "Ann Lee"]
    for encoding in ("cp1252", "utf-16-le"):
        with pytest.raises(InputError, match="not UTF-8"):
            asked(tmp_path / "a.txt", text.encode(encoding))


def test_spaces_separate_only_when_the_user_says_so(tmp_path):
    with pytest.raises(InputError, match="Spaces do not separate names"):
        asked(tmp_path / "a.txt", b"Lee Ann\n")
    with pytest.raises(InputError, match=r"add --forget\.column group"):
        asked(tmp_path / "a.txt", b"group day\nC1 May\nLee June\n")
    assert asked(tmp_path / "a.txt", column="group") == ["Lee", "C1"]


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_workbook_names_those_whom_it_shows(tmp_path):
    path = tmp_path / "a.xlsx"
    workbook(["José"], [], ["C1"]).save(path)
    assert asked(path) == ["José", "C1"]
    book = workbook(["Deletions"], ["Day", "Group"], [1, "José"], [2, "Lee"])
    book.save(path)
    assert asked(path) == ["José", "Lee"]
    book.active.row_dimensions[4].hidden = True
    book.save(path)
    with pytest.raises(InputError, match="row 4 is hidden"):
        asked(path)
    book = workbook(["José"])
    book.create_sheet("June").append(["Lee"])
    book.save(path)
    with pytest.raises(InputError, match="sheets 'Sheet', 'June'"):
        asked(path)


def test_a_workbooks_numbers_are_not_taken_for_other_ids(tmp_path):
    x, ids = np.arange(80.0).reshape(40, 2), ["7", "007", 1234567890123450, *range(100, 137)]
    data = InMemory(x, np.arange(40) % 2, ids=ids, x_test=-x, y_test=np.arange(40) % 2)
    path, book = tmp_path / "a.xlsx", workbook([7])
    book.active["A1"].number_format = "000"
    book.save(path)
    assert data.forgetting(ids=path).rows.forget.tolist() == [1]
    # What Excel keeps of 1234567890123456.
    workbook([1234567890123450]).save(path)
    with pytest.raises(InputError, match="not in the data"):
        data.forgetting(ids=path)


def test_a_name_that_is_only_spelled_otherwise_is_pointed_out():
    with pytest.raises(InputError, match=r"not in the data: '17'.*the data has '17\.0'"):
        people("17.0").forgetting(groups=["17"])


@given(st.integers(0, 10**20), st.integers(0, 10**20))
def test_only_equal_numbers_resemble_each_other(a, b):
    found = other_spellings([str(a)], [f"{b}.0", f"00{b}"], keep_zeros=False)
    assert found == ({str(a): sorted([f"00{b}", f"{b}.0"])} if a == b else {})
    assert other_spellings([str(a)], [f"00{a}"], keep_zeros=True) == {}
