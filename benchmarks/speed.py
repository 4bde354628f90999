"""Time Vestige beside its rivals, on the same work, and check that the results agree."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import audits
import cases
import numpy as np

BOTH, UNLEARNERS = ("vestige", "baseline"), ("vestige", "torchunlearn")
# Name: the work, who does it, and how far their results may differ. Most runs differ in seeds.
CASES = {
    **{
        f"references/{name}-{size}": (
            partial(cases.many_references, config=config, epochs=epochs, batch_size=size, **more),
            BOTH,
            0.03,
        )
        for name, config, epochs, more in (
            ("location30", "mia-defence/location30", 20, {}),
            ("purchase", "mia-defence/1c", 4, {"optimizer": "adam", "lr": 1e-3}),
            ("embeddings", None, 3, {}),
        )
        for size in (32, 64)
    },
    "frozen/resnet": (partial(audits.frozen, job=audits.resnet_job), BOTH, 0.06),
    "frozen/minilm": (partial(audits.frozen, job=audits.minilm_job), BOTH, 0.06),
    "conv-audit/records": (partial(audits.conv_audit, request="records"), BOTH[:1], 0),
    "conv-audit/class": (partial(audits.conv_audit, request="class"), BOTH[:1], 0),
    "few-records": (audits.few_records, BOTH[:1], 0),
    "demo": (audits.demo, ("vestige", "version 0.1"), 0),
    "unstacked": (audits.unstacked, ("vestige", "in turn"), 0.01),
    "week": (audits.week, BOTH, 0.08),
    "protocol/location30": (
        partial(cases.protocol, config="mia-defence/location30"),
        (*BOTH, "ART"),
        0.1,
    ),
    "protocol/purchase": (
        partial(cases.protocol, config="mia-defence/1c", first_rows=10_000),
        (*BOTH, "ART"),
        0.05,
    ),
    "full-audit/location30": (
        partial(cases.full_audit, config="mia-defence/location30"),
        BOTH[:1],
        0,
    ),
    "full-audit/purchase": (partial(cases.full_audit, config="mia-defence/1c"), BOTH[:1], 0),
    "mirage-audit": (cases.mirage_audit, BOTH, 0.02),
    **{
        f"method/{name}-{config}": (
            partial(cases.method, name=name, config=config, **options),
            UNLEARNERS,
            0.05,
        )
        for name in ("FineTune", "NegGrad")
        for config, options in (("location30", {}), ("mnist", {"train_rows": 3000}))
    },
    "conv-training": (cases.conv_training, BOTH + ("FastRetrain",) * cases.GPU, 0),
    "fast-recipe": (cases.fast_recipe, BOTH, 0),
    **{
        f"scale/{rows}": (partial(cases.audit_at_scale, rows=rows), BOTH[:1], 0)
        for rows in (50_000, 500_000)
    },
}


def in_child(name, who, folder, work):
    """Each contender gets a process and an empty cache of its own."""
    tempfile.tempdir = work
    os.environ["VESTIGE_CACHE"] = work
    if who != "vestige" and not cases.GPU:
        # Importing Lightning sets this, and it would slow each of a rival's Adam steps.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK")
    # Decoded data is shared, since loading is not what is timed.
    (Path(work) / "data").symlink_to(Path(work).parent)
    result = CASES[name][0](who, folder)
    with Path("/proc/self/status").open() as status:
        peak = next(line for line in status if line.startswith("VmHWM"))
    return result | {"memory": int(peak.split()[1]) / 2**20}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Run only the cases that start with these.")
    parser.add_argument("--data", type=Path, help="The folder that holds the real datasets.")
    args, agreed = parser.parse_args(), True
    print(f"On {cases.DEVICE}.\n")
    print("| Work | Who | Seconds | Ratio | Attack part | Ratio | Peak memory | Results |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as top:
        for name, (_, contenders, tolerance) in CASES.items():
            if not name.startswith(tuple(args.names) or ""):
                continue
            for who in contenders:
                with ProcessPoolExecutor(1, get_context("fork")) as pool:
                    result = pool.submit(
                        in_child, name, who, args.data, tempfile.mkdtemp(dir=top)
                    ).result()
                if who == "vestige":
                    ours = result
                cells = []
                for key in ("seconds", "attack"):
                    ratio = (
                        f"{result[key] / ours[key]:.2f}×"
                        if key in result and who != "vestige"
                        else ""
                    )
                    cells += [f"{result[key]:.2f}" if key in result else "", ratio]
                theirs = result["results"]
                same = np.allclose(theirs, ours["results"][: len(theirs)], rtol=0, atol=tolerance)
                agreed &= same
                shown = " ".join(
                    [*(f"{v:.3f}" for v in theirs), result.get("note", ""), "DIFFER" * (not same)]
                )
                print(
                    f"| {name} | {who} |",
                    " | ".join(cells),
                    f"| {result['memory']:.2f} GB | {shown.strip()} |",
                    flush=True,
                )
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", "from vestige.commands.main import main; main(['--help'])"],
        stdout=subprocess.DEVNULL,
        check=True,
    )
    print(f"\n`vestige --help`: {time.perf_counter() - started:.2f} s")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
