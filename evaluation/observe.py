"""One forward pass over some rows, which leaves the network and the random streams untouched."""

from collections import defaultdict

import numpy as np
import torch
from torch import distributed as dist
from torch import nn

from ..auditing import EvalSet, Outputs
from ..datamodules import DataModule
from ..networks import Taps, evaluating
from ..networks.frozen import frozen_layers
from ..networks.notes import noted
from ..networks.running import device_of, forward, has_layers, moved
from ..recipes.model import RecipeModel
from ..store import cache
from ..store.hashing import digest

LOGITS, GALLERY = "/logits", "/gallery/"
# A batch of about this many input values stays in a CPU's cache, or fills a GPU.
BATCH_VALUES = {"cpu": 2**17, "cuda": 2**23}


def read(
    network: nn.Module, data: DataModule, rows: np.ndarray, taps: Taps | None = None
) -> dict[str, np.ndarray]:
    """The logits and the tapped layers of `rows`, through the network's own preprocessing."""
    if len(rows) == 0:
        return {}
    if isinstance(network, RecipeModel) and not has_layers(network):
        return {LOGITS: network.logits(data, rows)}
    data = data.for_network(network)
    device, parts = device_of(network), defaultdict(list)
    values = BATCH_VALUES.get(device.type, BATCH_VALUES["cpu"])
    # A frozen prefix runs the new rows of a batch a few at a time, by itself.
    least = 128 if frozen_layers(network) and not data.padded else 8
    size = int(np.clip(values // np.prod(data.input_shape), least, 128 if data.padded else 4096))
    with (
        data.sharing(network),
        evaluating(network),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        for batch in data.in_order(rows, device, size):
            logits, features = (
                taps.read(network, batch.x) if taps else (forward(network, batch.x), {})
            )
            for name, value in {LOGITS: logits, **features}.items():
                parts[name].append(value.float())
    return {name: torch.cat(values).cpu().numpy() for name, values in parts.items()}


def logits_of(network: nn.Module, data: DataModule, rows: np.ndarray) -> np.ndarray:
    return read(network, data, rows).get(LOGITS, np.empty((0, data.num_classes), np.float32))


def logits_on(
    device: torch.device, network: nn.Module, data: DataModule, rows: np.ndarray
) -> np.ndarray:
    """`logits_of`, with the network on this device meanwhile."""
    with moved([network], device):
        return logits_of(network, data, rows)


def observe(
    network: nn.Module,
    data: DataModule,
    eval_set: EvalSet,
    taps: Taps | None,
    *,
    ranks: int = 1,
    cached: bool = False,
) -> Outputs:
    """A model's outputs on a set. With several `ranks`, all must call, and each scores a part."""

    def compute() -> dict[str, np.ndarray]:
        tapped, rest = np.split(eval_set.rows, [eval_set.probed + eval_set.learned])
        parts = _shared(network, data, tapped, taps, ranks)
        parts += _shared(network, data, rest, None, ranks)
        names = dict.fromkeys(name for part in parts for name in part)
        arrays = {name: np.concatenate([p[name] for p in parts if name in p]) for name in names}
        return arrays | {
            GALLERY + k: v for k, v in read(network, data, eval_set.gallery, taps).items()
        }

    if cached:
        rows = [digest(eval_set.rows, eval_set.gallery), eval_set.probed, eval_set.learned]
        key = [data.key_for(network), rows, repr(taps)]
        arrays = cache.fetch_arrays("outputs", key, data.records.fingerprint, compute)
    else:
        arrays = compute()
    features, gallery = (
        {
            layer: arrays.get(prefix + layer, np.empty((0, 0)))
            for layer in (taps.layers if taps else ())
        }
        for prefix in ("", GALLERY)
    )
    logits, device = arrays.get(LOGITS, np.empty((0, data.num_classes))), device_of(network)
    # Probes work in double precision, which not every accelerator has.
    return Outputs(
        logits,
        {layer: values[: eval_set.probed] for layer, values in features.items()},
        gallery,
        {layer: values[eval_set.probed :] for layer, values in features.items()},
        device=str(device) if device.type == "cuda" else "cpu",
        chosen=bool(noted(network, "chosen")),
        descends=bool(noted(network, "descends")),
    )


def _shared(
    network: nn.Module, data: DataModule, rows: np.ndarray, taps: Taps | None, ranks: int
) -> list[dict[str, np.ndarray]]:
    if ranks == 1:
        return [read(network, data, rows, taps)]
    # Unlike a distributed sampler, this pads with nothing, so each row is scored once.
    parts: list[dict[str, np.ndarray]] = [{} for _ in range(ranks)]
    own = np.array_split(rows, ranks)[dist.get_rank()]
    dist.all_gather_object(parts, read(network, data, own, taps))
    return parts
