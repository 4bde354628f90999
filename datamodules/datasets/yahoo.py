"""Yahoo Answers (Zhang, Zhao and LeCun, 2015), as sparse TF-IDF."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

import numpy as np

from ...core.errors import InputError
from ..base import DataModule
from ..readers.sources import download, members, reading, where
from ..records import TEST, TRAIN, Records, hash_texts
from ..sampling import hash_keys
from ..tfidf import Tfidf

URL = "https://s3.amazonaws.com/fast-ai-nlp/yahoo_answers_csv.tgz"
CHECKSUM = "sha256:2d4277855faf8b35259009425fa8f7fe1888b5644b47165508942d000f4c96ae"
FILE = re.compile(r"(train|test)(\.csv|(-\d+-of-\d+)?[-\w]*\.parquet)")
PARQUET_COLUMNS = ["topic", "question_title", "question_content", "best_answer"]
CLASSES = [
    "Society & Culture",
    "Science & Mathematics",
    "Health",
    "Education & Reference",
    "Computers & Internet",
    "Sports",
    "Business & Finance",
    "Entertainment & Music",
    "Family & Relationships",
    "Politics & Government",
]


class YahooAnswers(DataModule):
    """Questions in ten topics. The vocabulary and its weights come from a model's own rows alone.

    Args:
        root: The CSV archive, its unpacked folder, or a folder of the Parquet release. By default
            it is downloaded.
        text: Which fields to read: all three, the question's two, or its title.
        raw_breaks: Leave escaped line breaks in the text, as Mirage does.
        vocabulary: How many words to keep.
        train_per_class: Rows to draw from each class of the training file.
        test_per_class: Rows to draw from each class of the test file.
    """

    root: Path | None = None
    text: Literal["all", "question", "title"] = "all"
    raw_breaks: bool = False
    vocabulary: int = 5000
    train_per_class: int = 5000
    test_per_class: int = 2000
    stratify: bool = True

    batch_options = ("vocabulary",)
    draws_rows = True

    def check(self) -> None:
        super().check()
        self.require_positive("vocabulary", "train_per_class", "test_per_class")

    def sources(self) -> list[Path]:
        return [self.root or download(URL, CHECKSUM, folder="yahoo")]

    def read(self, folder: Path) -> Records:
        from sklearn.feature_extraction.text import CountVectorizer

        ids, labels, parts, texts = self._draw()
        raw = Records.of(hash_texts(texts)[:, None], labels, CLASSES, ids=ids, parts=parts)
        counter = CountVectorizer(stop_words="english", dtype=np.float32)
        counts = counter.fit_transform(texts).sorted_indices()
        return replace(raw, x=counts, notes={"words": counter.get_feature_names_out().tolist()})

    def fit_preprocessing(self, rows: np.ndarray) -> Tfidf:
        return Tfidf.fit(self.records, rows, self.vocabulary)

    def load_preprocessing(self, fitted: dict[str, Any]) -> Tfidf:
        return Tfidf(fitted)

    def _draw(self) -> tuple[list[str], list[int], list[int], np.ndarray]:
        """Two passes, labels and then the drawn texts, so that 1.4 million never sit in memory."""
        labels = {name: np.array([row[0] for row in rows], int) for name, rows in self._files()}
        drawn: dict[tuple[PurePosixPath, int], tuple[str, int, int]] = {}
        for split, part, most in (
            ("train", TRAIN, self.train_per_class),
            ("test", TEST, self.test_per_class),
        ):
            shards = sorted(name for name in labels if name.name.startswith(split))
            if not shards or len({name.suffix for name in shards}) > 1:
                raise InputError(
                    f"{self.root} must hold {split}.csv or {split}-*.parquet, not both."
                )
            y = np.concatenate([labels[name] for name in shards])
            starts = np.cumsum([0, *(len(labels[name]) for name in shards)])
            order = np.argsort(
                hash_keys(np.arange(len(y), dtype=np.uint64), split, self.split_seed)
            )
            chosen = np.sort(np.concatenate([order[y[order] == c][:most] for c in range(10)]))
            for row, shard in zip(
                chosen, np.searchsorted(starts, chosen, "right") - 1, strict=True
            ):
                drawn[shards[shard], row - starts[shard]] = f"{split}/{row}", y[row], part
        fields = {"all": 3, "question": 2, "title": 1}[self.text]
        texts = {
            (name, at): " ".join(row[1][:fields])
            for name, rows in self._files()
            for at, row in enumerate(rows)
            if (name, at) in drawn
        }
        ordered = [texts[k] if self.raw_breaks else texts[k].replace("\\n", " ") for k in drawn]
        ids, y_drawn, parts = map(list, zip(*drawn.values(), strict=True))
        return ids, y_drawn, parts, np.array(ordered, object)

    def _files(self) -> Iterator[tuple[PurePosixPath, Iterator[tuple[int, list[str]]]]]:
        (root,) = self.sources()
        with reading(root):
            for name, stream in members(root, lambda name: bool(FILE.fullmatch(name.name))):
                parse = _csv_rows if name.suffix == ".csv" else _parquet_rows
                yield name, _checked(parse(stream), where(root, name))


def _csv_rows(stream: IO[bytes]) -> Iterator[tuple[int, list[str]]]:
    for row in csv.reader(io.TextIOWrapper(stream, "utf-8-sig", newline=""), strict=True):
        if any(field.strip() for field in row):
            if len(row) != 4:
                raise ValueError(f"it has {len(row)} comma-separated fields instead of 4")
            yield int(row[0]) - 1, row[1:]


def _parquet_rows(stream: IO[bytes]) -> Iterator[tuple[int, list[str]]]:
    from pyarrow.parquet import ParquetFile

    for batch in ParquetFile(stream).iter_batches(10000):
        for topic, *fields in zip(*(batch[c].to_pylist() for c in PARQUET_COLUMNS), strict=True):
            yield int(topic), [field or "" for field in fields]


def _checked(rows: Iterator[tuple[int, list[str]]], name: str) -> Iterator[tuple[int, list[str]]]:
    done = 0
    with reading(name):
        try:
            for row in rows:
                if not 0 <= row[0] < len(CLASSES):
                    raise ValueError("its class is not one of the ten")
                yield row
                done += 1
        except (ValueError, KeyError, TypeError, csv.Error) as error:
            raise InputError(f"{name}, row {done + 1}: {error}. Fetch the file again.") from error
