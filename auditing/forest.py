"""The MIA-defence paper's attack: a random forest on shadow models' softmax vectors."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree._tree import Tree

from .arrays import Undefined

TREES = 100


@dataclass(frozen=True)
class ForestAttack:
    """Says "member" or "non-member" from a model's probabilities, in class order."""

    trees: list[Tree]

    @classmethod
    def fit(cls, member_logits: np.ndarray, other_logits: np.ndarray, seed: int = 42) -> Self:
        """Fit on shadow models' logits for rows that they did and did not train on."""
        if min(len(member_logits), len(other_logits)) == 0:
            raise Undefined("the attack has no members or no non-members to learn from")
        # Trees read one feature of many rows at a time.
        x = np.asfortranarray(_features(np.concatenate([member_logits, other_logits])))
        y = np.repeat([1, 0], [len(member_logits), len(other_logits)])
        forest = RandomForestClassifier(TREES, random_state=seed, n_jobs=-1).fit(x, y)
        return cls([tree.tree_ for tree in forest.estimators_])

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """The forest's probability that each row is a member."""
        x = _features(logits)

        def votes(trees: list[Tree]) -> np.ndarray:
            return np.sum([tree.value[:, 0, 1].take(tree.apply(x)) for tree in trees], 0)

        # Trees release the interpreter while they run.
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            tens = (self.trees[start : start + 10] for start in range(0, len(self.trees), 10))
            return np.sum(list(pool.map(votes, tens)), 0) / len(self.trees)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The trees as plain arrays, so that storing them needs no pickle."""
        states = [tree.__getstate__() for tree in self.trees]
        return {
            "shapes": np.array([[t.n_features, t.max_depth, t.node_count] for t in self.trees]),
            "nodes": np.concatenate([s["nodes"] for s in states], dtype=states[0]["nodes"].dtype),
            "values": np.concatenate([s["values"] for s in states]),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        trees, start = [], 0
        for width, depth, count in arrays["shapes"].tolist():
            part = {name: arrays[name][start : start + count] for name in ("nodes", "values")}
            trees.append(Tree(width, np.array([2], dtype=np.intp), 1))
            trees[-1].__setstate__({"max_depth": depth, "node_count": count, **part})
            start += count
        return cls(trees)


def _features(logits: np.ndarray) -> np.ndarray:
    return softmax(logits.astype(np.float64), axis=1).astype(np.float32)
