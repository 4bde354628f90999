import joblib
import trees

from vestige.recipes import Recipe


class Trees(Recipe):
    def fit(self, rows, seed):
        features = rows.drop(columns=[*trees.ID_COLUMNS, trees.LABEL])
        return trees.train(features, rows[trees.LABEL], seed=seed)

    def logits(self, model, rows):
        return model.predict_proba(rows[model.feature_names_in_])

    def save(self, model, path):
        joblib.dump(model, path)

    def load(self, path):
        return joblib.load(path)
