"""Small generated datasets in their official formats."""

import csv
import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

TETRAHEDRON = "OFF\n4 4 0\n0 0 0\n1 0 0\n0 1 0\n0 0 {}\n3 0 1 2\n3 0 1 3\n3 0 2 3\n3 1 2 3\n"


def write(path, files):
    """`files` as a folder, a zip or a gzipped tar, by the suffix of `path`."""
    files = {name: v.encode() if isinstance(v, str) else v for name, v in files.items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix in (".tgz", ".gz", ".tar"):
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
            for name, content in reversed(files.items()):
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path


def encoded(image, kind="PNG"):
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def picture(seed, kind="PNG", side=12):
    pixels = np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)
    return encoded(Image.fromarray(pixels), kind)


def pictures(pattern, splits=("",), classes="abc", count=12):
    names = [pattern.format(s=s, c=c, i=i) for s in splits for c in classes for i in range(count)]
    return {name: picture(seed) for seed, name in enumerate(names)}


def mnist():
    rng, files = np.random.default_rng(0), {}
    for part in ("train", "t10k"):
        arrays = {
            "images-idx3": rng.integers(256, size=(60, 28, 28)),
            "labels-idx1": np.arange(60) % 10,
        }
        for name, values in arrays.items():
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            content = header + values.astype(np.uint8).tobytes()
            files[f"{part}-{name}-ubyte.gz"] = gzip.compress(content, mtime=0)
    return files


def cifar(classes=10):
    rng, prefix = np.random.default_rng(0), "fine_" * (classes == 100)
    names = [f"data_batch_{k}" for k in range(1, 6)] + ["test_batch", "batches.meta"]
    *batches, meta = names if classes == 10 else ["train", "test", "meta"]
    rows = max(classes, 20)
    labels = [row % classes for row in range(rows)]
    files = {
        name: {
            "data": rng.integers(256, size=(rows, 3072), dtype=np.uint8),
            f"{prefix}labels": labels,
        }
        for name in batches
    }
    files[meta] = {f"{prefix}label_names": [f"kind{c}" for c in range(classes)]}
    folder = "cifar-10-batches-py" if classes == 10 else "cifar-100-python"
    return {f"{folder}/{name}": pickle.dumps(value, 2) for name, value in files.items()}


def bits(rows=200, width=30):
    return np.random.default_rng(0).integers(2, size=(rows, width)), np.arange(rows) % 4


def lines(matrix):
    return "".join(",".join(map(str, row)) + "\n" for row in matrix)


def purchase(name="dataset_purchase"):
    x, y = bits()
    return {name: lines(np.column_stack([y + 1, x]))}


def texas():
    x, y = bits()
    other = {"texas/150/feats": "1,1\n", "texas/150/labels": "1\n"}
    return {"texas/100/feats": lines(x), "texas/100/labels": lines(y[:, None] + 1), **other}


def modelnet():
    names = [
        f"ModelNet10/{c}/{s}/{c}_{s}{i}.off"
        for c in ("bed", "night_stand", "sofa")
        for s in ("train", "test")
        for i in range(8)
    ]
    return {name: TETRAHEDRON.format(0.1 + k / 20) for k, name in enumerate(names)}


def questions(split):
    rng = np.random.default_rng(split == "train")
    words = [f"word{k}" for k in range(60)]
    title = lambda: " ".join(rng.choice(words, 6))  # noqa: E731
    return [(row % 10, title(), f'only{split} "a, b"\\nthe end', "") for row in range(100)]


def yahoo():
    files = {}
    for split in ("train", "test"):
        text = io.StringIO()
        rows = [(topic + 1, *fields) for topic, *fields in questions(split)]
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
        files[f"yahoo_answers_csv/{split}.csv"] = text.getvalue()
    return files


def yahoo_parquet():
    train, files = questions("train"), {}
    shards = {"train-00000-of-00002": train[:40], "train-00001-of-00002": train[40:]}
    for name, rows in (shards | {"test-00000-of-00001": questions("test")}).items():
        columns = ["topic", "question_title", "question_content", "best_answer"]
        buffer = io.BytesIO()
        parquet.write_table(pa.table(list(map(list, zip(*rows, strict=True))), columns), buffer)
        files[f"{name}.parquet"] = buffer.getvalue()
    return files


def mufac():
    files = {}
    for k, role in enumerate(("train", "val", "test")):
        rows = [
            (f"F0{k}{i // 8}", "DS"[i // 4 % 2], "abcdefgh"[i % 8], f"{k}_{i}.JPG")
            for i in range(48)
        ]
        header = [("family_id", "person_id", "age_class", "image_path")]
        files[f"custom_{role}_dataset.csv"] = lines(header + rows)
        files |= {f"{role}_images/{r[3]}": picture(100 * k + i, "JPEG") for i, r in enumerate(rows)}
    return files | {"fixed_val_dataset/pair.jpg": b"not read"}


def customers(rows=240, seed=0):
    """A table with every kind of column. Three rows belong to each person."""
    rng = np.random.default_rng(seed)
    table = [["row_id", "customer_id", "age", "income", "city", "joined", "churned"]]
    for row in range(rows):
        age, income = rng.integers(18, 80), rng.integers(100000, 9000000) / 100
        joined = f"{rng.integers(2015, 2025)}-{rng.integers(1, 13):02}-{rng.integers(1, 29):02}"
        city = rng.choice(["Lyon", "Paris", "Évry"])
        label = "yes" if age + 20 * rng.normal() > 50 else "no"
        values = f"{seed}{row:03}", f"C{seed}-{row // 3}", "" if row % 17 == 5 else age, income
        table.append([*map(str, values), str(city), joined, label])
    return table
