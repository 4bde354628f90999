"""The preprocessing of text: a vocabulary and its inverse document frequencies."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from .preprocessing import Encoder, Preprocessing, Slot
from .records import Records


class Tfidf(Preprocessing):
    """Sublinear TF-IDF, as scikit-learn computes it. `Records.x` counts the notes' `words`."""

    @classmethod
    def fit(cls, records: Records, rows: np.ndarray, size: int) -> Self:
        from sklearn.feature_extraction.text import TfidfTransformer

        counts = records.x[rows]
        totals = np.bincount(counts.indices, counts.data, counts.shape[1])
        # Ties go by the alphabet, so that words of other rows cannot change the choice.
        chosen = np.sort(np.argsort(-totals, kind="stable")[: min(size, (totals > 0).sum())])
        idf = TfidfTransformer().fit(counts[:, chosen]).idf_
        return cls({"vocabulary": [records.notes["words"][k] for k in chosen], "idf": idf.tolist()})

    @cached_property
    def slots(self) -> list[Slot | None]:
        pairs = zip(self.fitted["vocabulary"], self.fitted["idf"], strict=True)
        return [Slot(word, word, other=idf) if word else None for word, idf in pairs]

    def as_wide_as(self, other: Self) -> Self:
        if (count := other.width - self.width) < 0:
            return self.in_place_of(other)
        words, idf = self.fitted["vocabulary"], self.fitted["idf"]
        return type(self)({"vocabulary": words + [None] * count, "idf": idf + [0.0] * count})

    def in_place_of(self, other: Self) -> Self:
        idf = {slot.key: slot.other for slot in self.slots if slot}
        words = [word if word in idf else None for word in other.fitted["vocabulary"]]
        return type(self)({"vocabulary": words, "idf": [idf.get(word, 0.0) for word in words]})

    def encoder(self, records: Records) -> Encoder:
        from sklearn.preprocessing import normalize

        own = {word: at for at, word in enumerate(self.fitted["vocabulary"])}
        places = np.array([own.get(word, -1) for word in records.notes["words"]])
        idf = np.array(self.fitted["idf"], np.float32)

        def encode(counts: sparse.csr_matrix) -> np.ndarray:
            slots = places[counts.indices]
            kept = slots >= 0
            values = (np.log(counts.data[kept]) + 1) * idf[slots[kept]]
            starts = np.append(0, kept.cumsum())[counts.indptr]
            x = sparse.csr_matrix((values, slots[kept], starts), (counts.shape[0], self.width))
            return (normalize(x, copy=False) if x.nnz else x).toarray()

        return encode
