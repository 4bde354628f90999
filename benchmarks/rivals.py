"""Other libraries. `make bench` installs them in a folder of their own."""

import sys
from pathlib import Path

import numpy as np
import torch
from baseline import DEVICE, loader
from scipy.special import softmax
from torch.nn import functional as F

sys.path.append(str(Path(__file__).parents[1] / ".venv-rivals"))


def art_attack(fresh, data, recipe):
    """Returns a function that trains ART's five shadows and its forest, and attacks a model."""
    from art.attacks.inference.membership_inference import MembershipInferenceBlackBox, ShadowModels
    from art.estimators.classification import PyTorchClassifier
    from art.utils import to_categorical

    def arrays(rows):
        return data.inputs(rows).numpy(), to_categorical(data.records.y[rows], data.num_classes)

    class BuiltInTraining(PyTorchClassifier):
        """ShadowModels passes no options to `fit`, and the paper attacks probabilities."""

        def fit(self, x, y):
            super().fit(x, y, batch_size=recipe["batch_size"], nb_epochs=recipe["epochs"])

        def predict(self, x, **options):
            return softmax(super().predict(x, **options), axis=1)

        def clone_for_refitting(self):
            return wrapped(fresh())

    def wrapped(network):
        optimizer = torch.optim.SGD(network.parameters(), recipe["lr"], momentum=0.9)
        return BuiltInTraining(
            network, torch.nn.CrossEntropyLoss(), data.input_shape, data.num_classes, optimizer
        )

    def run(target, eval_set):
        shadows = ShadowModels(wrapped(fresh()), 5, random_state=0)
        members, others = shadows.generate_shadow_dataset(*arrays(data.rows.shadow))
        # The paper's forest sees no labels, and 80% of the rows.
        kept = [np.random.default_rng(0).random(len(side[2])) < 0.8 for side in (members, others)]
        attack = MembershipInferenceBlackBox(
            wrapped(target), attack_model_type="rf", scaler_type=None
        )
        attack.fit(pred=members[2][kept[0]], test_pred=others[2][kept[1]])
        found = [
            attack.infer(arrays(eval_set.rows[at])[0]).mean()
            for at in (eval_set.forget, eval_set.unseen)
        ]
        return [(found[0] + 1 - found[1]) / 2]

    return run


def torchunlearn_method(sign):
    """Returns a function that runs torchunlearn's Trainer on ± cross-entropy.

    Its own Finetune, NegGrad and FisherForget cannot run: the release on PyPI, 0.1.0, lacks the
    packages `unlearn.trainers` and `unlearn.nontrainers` that hold them.
    """
    from torchunlearn import RobModel
    from torchunlearn.unlearn.trainer import Trainer

    class Method(Trainer):
        def calculate_cost(self, batch):
            return sign * F.cross_entropy(self.rmodel(batch[0].to(DEVICE)), batch[1].to(DEVICE))

    def run(network, data, rows, epochs, batch_size, lr, momentum, weight_decay):
        trainer = Method(RobModel(network.to(DEVICE), data.num_classes))
        trainer.setup(f"SGD(lr={lr}, momentum={momentum}, weight_decay={weight_decay})")
        trainer.fit(loader(data, rows, batch_size, True), epochs, record_type=None, save_type=None)

    return run
