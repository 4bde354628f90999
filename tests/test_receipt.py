import hashlib
import re
import shutil
from pathlib import Path

import pytest
from deletions import customers, forget, receipt, save, start, without
from fakes import pictures, write
from helpers import vestige

from vestige.recipes.trained import Trained

pytestmark = pytest.mark.usefixtures("here")
HOSTILE = "<script>x</script>"


def ask(text):
    Path("leave.csv").write_text(text, "utf-8")
    assert vestige("unlearn --original runs/0 --forget.groups leave.csv --out runs/1") == 0
    return receipt(1)


def test_the_hashes_are_those_of_sha256sum():
    start()
    found = forget(1, "c1")
    lines = Path("runs/1/SHA256SUMS").read_text().splitlines()
    listed = {name: hashed for hashed, name in (line.split("  ") for line in lines)}
    assert {"weights.pt", "preprocessing.json", "ledger.jsonl", "receipt.html"} <= set(listed)
    for name, hashed in listed.items():
        assert hashlib.sha256(Path("runs/1", name).read_bytes()).hexdigest() == hashed
    assert found["sha256"] == listed["weights.pt"]
    assert found["sha256"] in Path("runs/1/receipt.html").read_text("utf-8")
    assert vestige(found["verify"].removeprefix("vestige")) == 0


def test_tickets_and_dates_are_carried_along_and_nothing_else_is():
    start()
    found = ask(
        "Requests of week 9\n\n"
        "Case No;Customer ID;ReceivedOn;JIRA;E-Mail;Date of birth;Case outcome;salary;churned\n"
        "17;c1;02.01.2027;PRIV-1;a@example.com;01.02.1980;ill;2020-01-01;yes\n"
        "18;c1;03.01.2027;;a@example.com;01.02.1980;ill;2020-01-01;yes\n"
    )
    details = {"Case No": "17, 18", "ReceivedOn": "02.01.2027, 03.01.2027", "JIRA": "PRIV-1"}
    assert found["people"] == [{"name": "c1", "status": "removed", "rows": 3, "details": details}]
    assert "PRIV-1" in Path("runs/1/ledger.jsonl").read_text()


def test_what_is_for_sharing_holds_no_features_and_no_labels():
    rows = customers().replace({"churned": {"yes": "LABEL-A", "no": "LABEL-B"}})
    rows.loc[3:5, ["plan", "salary"]] = "MARKER", 7654321
    rows.loc[9, ["age", "salary", "plan", "churned"]] = rows.loc[0]
    start(rows=rows)
    ask(rows[:6].to_csv(index=False))
    assert vestige("audit runs/1 --references 0 --out report") == 0
    shared = ["runs/1/receipt.html", "runs/1/receipt.json", "runs/1/ledger.jsonl"]
    for name in (*shared, "report/report.html"):
        text = re.sub(r"base64,[^\"]*", "", Path(name).read_text("utf-8"))
        assert not re.search("MARKER|7654321|LABEL-", text), name
        assert "r9" in text or "ledger" in name


def test_a_retrain_that_is_worse_says_so_in_its_first_lines(capsys):
    start("--model.epochs 10")
    capsys.readouterr()
    forget(1, "c1", options="--model.lr 0")
    assert "worse than the old one" in "".join(capsys.readouterr().out.splitlines()[:5])


def test_fifty_people_fit_on_one_printed_page():
    from playwright.sync_api import sync_playwright

    if (browser := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("Chromium is not on the PATH")
    rows = start(rows=customers().replace({"customer_id": {"c0": HOSTILE}}))
    save(without(rows, "c1", "c99").sample(frac=1, random_state=0))
    names = [HOSTILE, *(f"c{k}" for k in range(1, 50))]
    ask("ticket,customer_id,received\n" + "".join(f"PRIV-1234,{n},2027-01-02\n" for n in names))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(offline=True)
        page.goto(Path("runs/1/receipt.html").resolve().as_uri())
        assert page.locator("script").count() == 0
        assert HOSTILE in page.inner_text("#people")
        assert page.locator("#summary p").count() == 5
        assert not re.search(r"\d\.\d|AUC|%", page.inner_text("#summary"))
        assert "Retire the old models" in page.inner_text("body")
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


def test_the_class_in_an_images_path_is_hidden(here):
    root = write(here / "scans", pictures("{c}/{c}.{i}.png"))
    for old, new in (("a", "benign"), ("b", "malignant")):
        for file in (root / old).rename(root / new).iterdir():
            file.rename(file.with_name(new + file.name[1:]))
    data = "--data ImageFolder --data.root scans --data.size 8 --data.test_fraction 0.4"
    assert vestige("train", data, "--model.epochs 1 --out runs/0") == 0
    data = Trained.open("runs/0").data
    asked, other = data.records.ids[data.rows.train[[0, -1]]]
    (root / other).unlink()
    assert vestige(f"unlearn --original runs/0 --forget.ids [{asked}] --out runs/1") == 0
    assert vestige("audit runs/1 --references 0 --out report") == 0
    for name in ("runs/1/receipt.html", "runs/1/receipt.json", "report/report.html"):
        text = Path(name).read_text("utf-8")
        assert "*/*." in text
        assert not re.search("benign|malignant", text), name
