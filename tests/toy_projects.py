"""Train each example project on seeded toy data, in this process."""

import contextlib
import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
TABLES = ["--train", "train.csv", "--held-out", "held_out.csv"]
TRAIN_PEOPLE, HELD_OUT_PEOPLE, ROWS_EACH = 200, 134, 3
IMAGES = {"train": 300, "test": 150}
TOPIC_WORDS = {
    "delivery": ["late", "parcel", "courier", "shipping", "arrived", "tracking", "box", "delayed"],
    "price": ["cheap", "expensive", "discount", "refund", "cost", "bargain", "value", "fee"],
    "quality": [
        "broken",
        "sturdy",
        "fabric",
        "flimsy",
        "durable",
        "stitching",
        "solid",
        "scratched",
    ],
}
FILLER = [f"word{i}" for i in range(200)]


def churn(folder):
    """Return the file that holds the preprocessor and the weights."""
    folder = _prepare(folder)
    _write_customers(folder)
    _run(folder, "churn", "churn", [*TABLES, "--out", "churn.pt", "--seed", "0"])
    return folder / "churn.pt"


def trees(folder):
    """Return the joblib file of the pipeline."""
    folder = _prepare(folder)
    _write_customers(folder)
    _run(folder, "trees", "trees", [*TABLES, "--out", "trees.joblib", "--seed", "0"])
    return folder / "trees.joblib"


def photos(folder):
    """Return the best checkpoint and the config.yaml that LightningCLI saved."""
    folder = _prepare(folder)
    _write_images(folder / "images")
    options = [
        "fit",
        f"--config={EXAMPLES / 'photos' / 'photos.yaml'}",
        "--data.root=images",
        "--data.image_size=16",
        "--model.width=16",
        "--trainer.max_epochs=10",
        "--trainer.accelerator=cpu",
        "--trainer.default_root_dir=runs",
        "--trainer.enable_progress_bar=false",
        "--trainer.enable_model_summary=false",
    ]
    _run(folder, "photos", "photo_cli", options, entry="cli_main")
    versions = (folder / "runs" / "lightning_logs").glob("version_*")
    run = max(versions, key=lambda path: int(path.name.removeprefix("version_")))
    return run / "checkpoints" / "best.ckpt", run / "config.yaml"


def reviews(folder):
    """Return the folder that holds the model and the tokenizer."""
    folder = _prepare(folder)
    _write_reviews(folder)
    _write_tiny_bert(folder / "tiny-bert")
    options = (
        "--out topic-model --pretrained tiny-bert "
        "--epochs 10 --lr 3e-3 --batch-size 16 --max-length 24 --seed 0"
    )
    _run(folder, "reviews", "reviews", [*TABLES, *options.split()])
    return folder / "topic-model"


def _prepare(folder):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _run(folder, project, module, options, entry="main"):
    """Call a script's entry point; put back cwd, sys.path, sys.argv and os.environ after."""
    with (
        contextlib.chdir(folder),
        mock.patch.object(sys, "path", [str(EXAMPLES / project), *sys.path]),
        mock.patch.object(sys, "argv", [f"{module}.py", *options]),
        mock.patch.dict(os.environ),
    ):
        getattr(importlib.import_module(module), entry)()


def _write_split(folder, rows):
    """Each person's rows are adjacent, so one cut keeps everybody on one side."""
    frame = pd.DataFrame(rows)
    frame.insert(0, "row_id", range(len(frame)))
    cut = TRAIN_PEOPLE * ROWS_EACH
    frame.iloc[:cut].to_csv(folder / "train.csv", index=False)
    frame.iloc[cut:].to_csv(folder / "held_out.csv", index=False)


def _write_customers(folder):
    rng = np.random.default_rng(0)
    contracts = {"monthly": 1.2, "yearly": -0.4, "two_year": -1.4}
    rows = []
    for person in range(TRAIN_PEOPLE + HELD_OUT_PEOPLE):
        contract = rng.choice(list(contracts))
        region = rng.choice(["north", "south", "east", "west"])
        payment = rng.choice(["card", "transfer", "invoice"])
        age, tenure = rng.integers(18, 80), rng.integers(1, 60)
        charge, mood = rng.normal(60, 18), rng.normal(0, 0.7)
        for month in range(ROWS_EACH):
            calls = rng.poisson(1.5)
            risk = contracts[contract] + 0.8 * calls - 0.05 * tenure + 0.04 * (charge - 60)
            churned = risk + mood + rng.logistic() > 2.4
            rows.append(
                {
                    "customer_id": f"c{person:04d}",
                    "age": age,
                    "tenure_months": tenure + month,
                    "monthly_charge": round(charge + rng.normal(0, 4), 2),
                    "support_calls": calls,
                    "data_gb": round(rng.gamma(2, 5), 2) if rng.random() > 0.05 else None,
                    "contract": contract,
                    "region": region,
                    "payment": payment if rng.random() > 0.03 else None,
                    "churned": "yes" if churned else "no",
                }
            )
    _write_split(folder, rows)


def _write_images(root):
    from PIL import Image

    rng = np.random.default_rng(0)
    y, x = np.mgrid[:16, :16]
    axes = {"columns": x, "rings": np.hypot(x - 7.5, y - 7.5), "rows": y}
    names = list(axes)
    for split, count in IMAGES.items():
        for i in range(count):
            label = names[i % len(names)]
            drawn = rng.choice(names) if rng.random() < 0.2 else label
            wave = np.sin(axes[drawn] * rng.uniform(0.9, 1.5) + rng.uniform(0, 2 * np.pi))
            pixels = rng.uniform(100, 156, 3) + 40 * wave[..., None]
            pixels += rng.normal(0, 35, pixels.shape)
            path = root / split / label / f"{split}_{i:03d}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)


def _write_reviews(folder):
    rng = np.random.default_rng(0)
    topics = list(TOPIC_WORDS)
    rows = []
    for person in range(TRAIN_PEOPLE + HELD_OUT_PEOPLE):
        pet_words = rng.choice(FILLER, 2)
        for _ in range(ROWS_EACH):
            topic = rng.choice(topics)
            filler = rng.choice(FILLER, rng.integers(4, 10))
            words = [*rng.choice(TOPIC_WORDS[topic], 6), *pet_words, *filler]
            rows.append(
                {
                    "author": f"a{person:04d}",
                    "body": " ".join(rng.permutation(words)),
                    "topic": rng.choice(topics) if rng.random() < 0.05 else topic,
                }
            )
    _write_split(folder, rows)


def _write_tiny_bert(path):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *FILLER]
    words += [word for group in TOPIC_WORDS.values() for word in group]
    vocab = {word: i for i, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocab, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[(t, vocab[t]) for t in ("[CLS]", "[SEP]")]
    )
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="[PAD]",
        unk_token="[UNK]",
        cls_token="[CLS]",
        sep_token="[SEP]",
        model_max_length=32,
    ).save_pretrained(path)

    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocab),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=32,
    )
    BertModel(config).save_pretrained(path)
