"""Two example projects on real data. Usage: own_models.py DATA_FOLDER adult|yahoo"""

import contextlib
import io
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
from adult import adult_rows, script
from sklearn.metrics import recall_score

from vestige.commands.main import main

TABLE = "--data Table --data.path train.csv --data.test_path held_out.csv --data.id row_id"
SEEDS = 8
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def vestige(command):
    assert main(command.split()) == 0


def adult(root):
    """Recall after 50 people leave: by Vestige's retrain, and by the script alone."""
    import churn

    train, held_out = adult_rows(root)
    train.to_csv("train.csv", index=False)
    held_out.to_csv("held_out.csv", index=False)
    leavers = train.customer_id.drop_duplicates().sample(50, random_state=0)
    Path("leave.txt").write_text("\n".join(leavers))

    def recall(network, preprocessor, *_):
        flagged = churn.predict(network, preprocessor, held_out) > 0.5
        return round(recall_score(held_out.churned == "yes", flagged), 3)

    script(churn, "--out churn.pt")
    columns = f"{TABLE} --data.label churned --data.group customer_id"
    vestige(
        f"adopt --recipe churn_recipe.Churn --weights churn.pt {columns} --metric recall --out a"
    )
    vestige("unlearn --original a --model Retrain --forget.groups leave.txt --references 0 --out b")
    with contextlib.redirect_stdout(io.StringIO()):
        kept = train[~train.customer_id.isin(leavers)]
        own = [recall(*churn.train(kept, seed=seed)) for seed in range(SEEDS)]
    before, after = (recall(*churn.load(file)) for file in ("churn.pt", "b/model.pt"))
    print(f"Recall: original {before}, retrain {after}, the script's own seeds {sorted(own)}")


def yahoo(root):
    """Fine-tune an encoder on questions, forget a third of them, and audit."""
    import reviews

    with tarfile.open(root / "yahoo-answers-subset.tar.gz") as archive:
        file = archive.extractfile("yahoo_answers_csv/train.csv")
        rows = pd.read_csv(file, names=["topic", "body", "content", "answer"])
    rows = rows.drop_duplicates("body").sample(1200, random_state=0).reset_index(drop=True)
    rows = rows.assign(row_id=rows.index, topic="t" + rows.topic.astype(str))
    rows[:600].to_csv("train.csv", index=False, columns=["row_id", "body", "topic"])
    rows[600:].to_csv("held_out.csv", index=False, columns=["row_id", "body", "topic"])
    Path("ids.txt").write_text("\n".join(map(str, range(200))))

    settings = {"pretrained": ENCODER, "epochs": 4, "lr": 2e-4, "batch_size": 32, "max_length": 24}
    script(
        reviews,
        "--out model " + " ".join(f"--{k.replace('_', '-')} {v}" for k, v in settings.items()),
    )
    recipe = "--recipe TextClassifier " + " ".join(f"--recipe.{k} {v}" for k, v in settings.items())
    vestige(f"adopt {recipe} --weights model {TABLE} --data.label topic --data.text body --out a")
    vestige("unlearn --original a --model Retrain --forget.ids ids.txt --references 0 --out b")
    vestige("audit b --references 3 --out report")
    report = json.loads(Path("report/report.json").read_text())
    for model in (*report["controls"], *report["candidates"]):
        print(model["name"], model["verdict"], f"margin AUC {model['metrics']['margin/auc']:.3f}")


root, case = Path(sys.argv[1]).resolve(), {"adult": adult, "yahoo": yahoo}[sys.argv[2]]
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    case(root)
