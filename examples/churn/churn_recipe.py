import churn
import torch

from vestige.recipes import Recipe


class Churn(Recipe):
    def fit(self, rows, seed):
        return churn.train(rows, seed=seed)

    def logits(self, model, rows):
        return churn.predict(*model[:2], rows)

    def save(self, model, path):
        parts = {"state_dict": model[0].state_dict(), "preprocessor": model[1], "config": model[2]}
        torch.save(parts, path)

    def load(self, path):
        return *churn.load(path), torch.load(path, weights_only=False)["config"]

    def expose(self, model, rows):
        return model[0], churn.encode(model[1], rows)
