"""A retrain and its audit on a frozen backbone, as one would first write them.

Every step runs the whole network, and every model relearns for ten epochs of 500 rows. It leaves
out the probes, the forest and the report.
"""

import copy

import numpy as np
import torch
from baseline import step
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F


class Frozen:
    def __init__(self, recipe, data):
        self.recipe, self.data, self.labels = recipe, data, torch.tensor(data.records.y)
        self.text = hasattr(recipe, "code")

    def run(self, network, rows):
        x = self.data.for_network(network).inputs(rows)
        return network.network(**x.parts).logits if self.text else network(x)

    @torch.no_grad()
    def logits(self, network, rows):
        batches = np.array_split(rows, -(-len(rows) // 32))
        return torch.cat([self.run(network.eval(), some) for some in batches])

    def epochs(self, network, rows, count, batch_size, lr, decay=False):
        """Yields after each epoch. Eval mode keeps the backbone's statistics."""
        weights = [weight for weight in network.eval().parameters() if weight.requires_grad]
        optimizer, batches = torch.optim.Adam(weights, lr), -(-len(rows) // batch_size)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 1 - decay, count * batches)
        for epoch in range(1, count + 1):
            for some in np.array_split(np.random.default_rng().permutation(rows), batches):
                step(optimizer, F.cross_entropy(self.run(network, some), self.labels[some]))
                schedule.step()
            yield epoch

    def retrain(self):
        options = self.recipe.code.settings() if self.text else self.recipe.model
        recipe = [options[name] for name in ("epochs", "batch_size", "lr")]
        network = self.recipe.untrained(self.data, 0)
        list(self.epochs(network, self.data.rows.retain, *recipe, decay=self.text))
        return network

    def examine(self, network):
        """Score it, attack it, and let it relearn. Returns its held-out accuracy."""
        rows = self.data.rows
        attacked = np.concatenate([rows.forget, np.intersect1d(self.data.held_out()[1], rows.test)])
        logits = self.logits(network, np.concatenate([attacked, rows.retain]))[: len(attacked)]
        losses = F.cross_entropy(logits, self.labels[attacked], reduction="none")
        roc_auc_score(np.isin(attacked, rows.forget), -losses)
        student = copy.deepcopy(network)
        for epoch in self.epochs(student, rows.retain[:500], 10, 64, 1e-4):
            if epoch in (2, 5, 10):
                self.logits(student, attacked)
        return float((logits.argmax(1) == self.labels[attacked])[len(rows.forget) :].float().mean())
