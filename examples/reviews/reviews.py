"""Fine-tune a transformer to tell the topic of a review.

python reviews.py --train train.csv --held-out held_out.csv --out topic-model
"""

import argparse

import pandas as pd
import torch
from torch.utils.data import DataLoader
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
    set_seed,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read_reviews(path):
    return pd.read_csv(path, dtype={"body": str, "topic": str}, keep_default_na=False)


def make_loader(frame, tokenizer, label2id, args, shuffle=False):
    def collate(rows):
        texts, topics = zip(*rows, strict=True)
        batch = tokenizer(
            list(texts),
            padding=True,
            truncation=True,
            max_length=args.max_length,
            return_tensors="pt",
        )
        batch["labels"] = torch.tensor([label2id[topic] for topic in topics])
        return batch

    rows = list(zip(frame["body"], frame["topic"], strict=True))
    return DataLoader(rows, batch_size=args.batch_size, shuffle=shuffle, collate_fn=collate)


def train(frame, args):
    set_seed(args.seed)
    id2label = dict(enumerate(sorted(frame["topic"].unique())))
    label2id = {topic: i for i, topic in id2label.items()}
    tokenizer = AutoTokenizer.from_pretrained(args.pretrained)
    model = AutoModelForSequenceClassification.from_pretrained(
        args.pretrained, id2label=id2label, label2id=label2id
    ).to(DEVICE)
    if args.frozen:
        model.base_model.requires_grad_(False)

    loader = make_loader(frame, tokenizer, label2id, args, shuffle=True)
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=args.lr, weight_decay=0.01)
    steps = args.epochs * len(loader)
    scheduler = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    model.train()
    for epoch in range(args.epochs):
        total = 0.0
        for batch in loader:
            loss = model(**batch.to(DEVICE)).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(loader):.4f}")
    return model, tokenizer


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    correct = 0
    for batch in loader:
        batch = batch.to(DEVICE)
        correct += (model(**batch).logits.argmax(dim=-1) == batch["labels"]).sum().item()
    return correct / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser(description="Fine-tune a review topic classifier.")
    parser.add_argument("--train", required=True, help="training CSV")
    parser.add_argument("--held-out", required=True, help="evaluation CSV")
    parser.add_argument("--out", default="topic-model")
    parser.add_argument(
        "--pretrained", default="sentence-transformers/all-MiniLM-L6-v2", help="hub name or folder"
    )
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-length", type=int, default=128)
    parser.add_argument("--frozen", action="store_true", help="train the head only")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    model, tokenizer = train(read_reviews(args.train), args)
    model.save_pretrained(args.out)
    tokenizer.save_pretrained(args.out)

    loader = make_loader(read_reviews(args.held_out), tokenizer, model.config.label2id, args)
    print(f"held-out accuracy: {accuracy(model, loader):.3f}")


if __name__ == "__main__":
    main()
