"""A Hugging Face text classifier, fine-tuned or on a frozen encoder."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from ..core.errors import InputError
from ..core.inputs import Inputs
from ..core.settings import Settings
from ..networks.frozen import in_training, keep_frozen
from ..networks.prefix import sharing
from ..networks.running import call
from .progress import EpochBar
from .recipe import Recipe
from .stock import alone, fit_plainly

EVALUATION_BATCH = 64

_opened: set[str] = set()


class TextModel(NamedTuple):
    network: Any
    tokenizer: Any


class TextClassifier(Settings, Recipe):
    """Trains `AutoModelForSequenceClassification` on a table's `--data.text` column, with AdamW.

    The defaults are those of the transformers library's `Trainer`.

    Args:
        pretrained: The model that training starts from: a name on the Hub, or a folder.
        frozen: Train only the head. The encoder then runs without dropout, and once a text.
        max_length: Texts are cut to this many tokens. By default, the most that the model takes.
        warmup: The share of the steps over which the rate first rises.
        clip_norm: Largest gradient norm.
    """

    pretrained: str
    frozen: bool = False
    epochs: int = 3
    batch_size: int = 8
    lr: float = 5e-5
    weight_decay: float = 0.0
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup: float = 0.0
    clip_norm: float | None = 1.0
    max_length: int | None = None

    padded = weights_only = True

    def check(self) -> None:
        self.require_positive("epochs", "batch_size", "lr", "clip_norm", "max_length")
        self.require(0 <= self.warmup < 1, "warmup", "at least 0 and below 1")
        if (folder := Path(self.pretrained).expanduser()).is_dir():
            self.pretrained = str(folder.resolve())

    def untrained(self, rows: Any, seed: int) -> TextModel:
        self._texts(rows[:1])
        labels = dict(enumerate(rows.attrs["classes"]))
        names = {"id2label": labels, "label2id": {name: k for k, name in labels.items()}}
        return self._open(self.pretrained, ignore_mismatched_sizes=True, **names)

    def fit(self, rows: Any, seed: int) -> TextModel:
        model = self.untrained(rows, seed)
        # Labels that are numbers come as numbers.
        index = {name: k for k, name in enumerate(rows.attrs["classes"])}
        labels = [index[str(label)] for label in rows[rows.attrs["label"]]]

        def collate(items: list[tuple[str, int]]) -> tuple[dict[str, Tensor], Tensor]:
            texts, y = zip(*items, strict=True)
            return self._encode(model, list(texts)), torch.tensor(y)

        pairs: Any = list(zip(self._texts(rows), labels, strict=True))
        loader = DataLoader(pairs, self.batch_size, shuffle=True, collate_fn=collate)
        options = {"max_epochs": self.epochs, "gradient_clip_val": self.clip_norm, "logger": False}
        watching = {"enable_checkpointing": False, "callbacks": [EpochBar("Fine-tuning", False)]}
        module = _FineTuning(model.network, self)
        with sharing(module, lambda: Inputs(collate(pairs[:2])[0])):
            fit_plainly(alone(options | watching), module, loader)
        return model

    def logits(self, model: TextModel, rows: Any) -> Tensor:
        texts, network = self._texts(rows), model.network.eval()
        batches = (
            texts[at : at + EVALUATION_BATCH] for at in range(0, len(texts), EVALUATION_BATCH)
        )
        encoded = (
            {k: v.to(network.device) for k, v in self._encode(model, b).items()} for b in batches
        )
        return torch.cat([network(**inputs).logits for inputs in encoded])

    def expose(self, model: TextModel, rows: Any) -> tuple[nn.Module, Any]:
        return model.network, self._encode(model, self._texts(rows))

    def class_names(self, model: TextModel) -> list[str]:
        return [name for _, name in sorted(model.network.config.id2label.items())]

    def save(self, model: TextModel, path: Path) -> None:
        for part in model:
            part.save_pretrained(path)

    def load(self, path: Path) -> TextModel:
        if not path.is_dir():
            raise InputError(f"{path} is no folder. Give the one that save_pretrained wrote.")
        return self._open(str(path))

    def _open(self, source: str, **options: Any) -> TextModel:
        try:
            import transformers
        except ImportError as error:
            raise InputError(
                "TextClassifier needs transformers: install the extra `text`."
            ) from error
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        auto = transformers.AutoModelForSequenceClassification
        # The Hub is asked once, and not for each reference.
        how = {"trust_remote_code": False, "local_files_only": source in _opened}
        network, loading = auto.from_pretrained(source, output_loading_info=True, **how, **options)
        if not options and loading["missing_keys"]:
            raise InputError(f"{source} holds no trained head. Give the fine-tuned model's folder.")
        network.base_model.requires_grad_(not self.frozen)
        own = any(Path(source).glob("tokenizer*")) or not Path(source).is_dir()
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source if own else self.pretrained, **how
        )
        _opened.add(source)
        return TextModel(network, tokenizer)

    def _encode(self, model: TextModel, texts: list[str]) -> dict[str, Tensor]:
        positions = getattr(model.network.config, "max_position_embeddings", 512)
        most = self.max_length or min(model.tokenizer.model_max_length, positions)
        options = {"padding": True, "truncation": True, "max_length": most, "return_tensors": "pt"}
        return dict(model.tokenizer(texts, **options))

    def _texts(self, rows: Any) -> list[str]:
        if not getattr(rows, "attrs", {}).get("text"):
            raise InputError("TextClassifier needs --data Table, with --data.text naming a column.")
        return rows[rows.attrs["text"]].fillna("").astype(str).tolist()


class _FineTuning(LightningModule):
    def __init__(self, network: nn.Module, recipe: TextClassifier) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        in_training(keep_frozen(self))

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        return self.network(**inputs)

    def training_step(self, batch: tuple[dict[str, Tensor], Tensor]) -> Tensor:
        return F.cross_entropy(call(self, Inputs(batch[0])).logits, batch[1])

    def configure_optimizers(self) -> Any:
        from transformers import get_scheduler

        recipe, steps = self.recipe, int(self.trainer.estimated_stepping_batches)
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, recipe.lr, weight_decay=recipe.weight_decay)
        kind = "constant_with_warmup" if recipe.schedule == "constant" else recipe.schedule
        schedule = get_scheduler(kind, optimizer, round(recipe.warmup * steps), steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
