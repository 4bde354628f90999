"""Remember what a function gives for each row of its input, by the row's content."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from xxhash import xxh3_128, xxh3_128_digest

from ..core.inputs import Inputs

# Rounding depends on a batch's size. Rows always run this many at a time, and texts alone, so that
# no model's weights depend on which rows some other model happened to run.
ROWS_AT_A_TIME = 16
MOST_BYTES = 2**30
MASK = "attention_mask"

Function = Callable[[Any], list[Tensor]]


@dataclass
class RowMemory:
    """Once it is full, further rows are computed each time."""

    rows: dict[tuple[object, bytes], list[Tensor]] = field(default_factory=dict)
    size: int = 0

    def recall(self, x: Any, name: object, function: Function) -> list[Tensor]:
        """`function(x)`, whose results have a row for each of `x`."""
        lengths = _lengths(x)
        keys = [(name, key) for key in _keys(x, lengths)]
        found = {key: self.rows[key] for key in keys if key in self.rows}
        missing = list({key: k for k, key in enumerate(keys) if key not in found}.values())
        step = 1 if lengths else ROWS_AT_A_TIME
        for at in range(0, len(missing), step):
            some = missing[at : at + step]
            rows = x[torch.from_numpy(np.resize(some, step))]
            values = function(_cut(rows, lengths[some[0]]) if lengths else rows)
            for place, k in enumerate(some):
                found[keys[k]] = [value[place].clone() for value in values]
                if self.size < MOST_BYTES:
                    self.rows[keys[k]] = found[keys[k]]
                    self.size += sum(value.nbytes for value in found[keys[k]])
        columns = zip(*(found[key] for key in keys), strict=True)
        return [_joined(list(column), x) for column in columns]


def is_steady(x: Any, function: Function) -> bool:
    """Whether a row's result is the same to the bit, wherever it stands and with whom."""
    if _lengths(x):
        return True
    places = torch.arange(ROWS_AT_A_TIME)
    (alone,), (mixed,) = function(x[places * 0]), function(x[places.clamp(max=len(x) - 1)])
    return len(alone) == len(places) and bool((alone == mixed[0]).all())


def fingerprint(about: object, *tensors: Tensor) -> bytes:
    """A quick hash, for use within one process."""
    hasher = xxh3_128(repr([about, [(t.shape, t.stride(), t.dtype) for t in tensors]]).encode())
    for tensor in tensors:
        # In the order of its memory, which needs no copy.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        hasher.update(_bytes(tensor.permute(order)[None]).data)
    return hasher.digest()


def rows_and_tokens(x: Any) -> tuple[int, ...]:
    """Only padded text has the second."""
    padded = isinstance(x, Inputs) and isinstance(x.parts, Mapping) and MASK in x.parts
    return tuple(x.parts[MASK].shape[:2]) if padded else (len(x),)


def _lengths(x: Any) -> list[int]:
    """Of each text, without the padding at its end."""
    if len(sizes := rows_and_tokens(x)) == 1:
        return []
    return (sizes[1] - x.parts[MASK].flip(1).ne(0).int().argmax(1)).tolist()


def _cut(x: Inputs, length: int) -> Inputs:
    sizes = rows_and_tokens(x)
    return x.map(lambda part: part[:, :length] if part.shape[:2] == sizes else part)


def _keys(x: Any, lengths: list[int]) -> list[bytes]:
    parts = x.tensors() if isinstance(x, Inputs) else [x]
    tables = [_bytes(part) for part in parts]
    if len(parts) == 1:
        return [xxh3_128_digest(row) for row in tables[0]]
    sizes, keys = rows_and_tokens(x), []
    tokens = [bool(lengths) and part.shape[:2] == sizes for part in parts]
    for k in range(len(x)):
        own = (
            table[k].reshape(sizes[1], -1)[: lengths[k]] if padded else table[k]
            for table, padded in zip(tables, tokens, strict=True)
        )
        keys.append(xxh3_128_digest(b"".join(own)))
    return keys


def _bytes(rows: Tensor) -> np.ndarray:
    return rows.detach().reshape(len(rows), -1).contiguous().view(torch.uint8).numpy()


def _joined(rows: list[Tensor], x: Any) -> Tensor:
    """A result with a vector for each token is padded as `x` is."""
    if len(sizes := rows_and_tokens(x)) == 1 or rows[0].ndim < 2:
        return torch.stack(rows)
    return pad_sequence([*rows, rows[0].new_zeros(sizes[1], *rows[0].shape[1:])], True)[:-1]
