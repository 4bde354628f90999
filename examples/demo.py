"""Train on digits, forget the 8 with several methods, and compare them."""

from pathlib import Path
from tempfile import mkdtemp

from vestige.commands.main import main

METHODS = {
    "Retrain": [],
    "FineTune": ["--model.lr=0.1", "--model.momentum=0.9"],
    "NegGrad": ["--model.lr=0.001"],
    "SCRUB": ["--model.lr=0.01", "--model.forget_batch_size=16", "--model.batch_size=32"],
    "SFTC": ["--model.confusion=1", "--model.lr=0.003"],
}

Path("runs").mkdir(exist_ok=True)
out = Path(mkdtemp(prefix="demo-", dir="runs"))
assert main(["train", "--config=digits", f"--out={out}/original"]) == 0
for method, options in METHODS.items():
    request = [f"--original={out}/original", "--forget.classes=[8]", f"--out={out}/{method}"]
    assert main(["unlearn", f"--model={method}", *options, *request]) == 0
assert main(["audit", *(f"{out}/{method}" for method in METHODS), f"--out={out}/report"]) == 0
print("A forget accuracy near 0 beside a positive LPR gap is the forgetting illusion.")
