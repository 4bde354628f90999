"""Vertical federated learning: each party encodes its own slice of the input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from .building import build
from .mlp import dense_layers
from .taps import find_taps, weighted_layers


class Parties(nn.Module):
    """Slices the last axis among the parties. A top model reads their embeddings.

    Audits tap the joined embeddings as `penultimate`, each one alone as `party1`, `party2`, ...,
    and the top model's last hidden layer as `top`.

    Args:
        parties: How many parties share the axis, as evenly as it allows.
        widths: Each party's share instead, in columns.
        encoder: Any network, by name or import path. Each party gets one, less its head.
        encoder_args: The encoder's arguments.
        hidden: Dense layers of the top model.
        dropout: Dropout rate after the first, second, ... of those.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        parties: int = 2,
        widths: Sequence[int] | None = None,
        encoder: str = "SixConv",
        encoder_args: dict[str, Any] | None = None,
        hidden: Sequence[int] = (512, 256),
        dropout: Sequence[float] = (0.5,),
    ) -> None:
        super().__init__()
        *rest, columns = input_shape
        self.widths = list(widths or [(columns + k) // parties for k in reversed(range(parties))])
        if sum(self.widths) != columns or min(self.widths, default=0) < 1:
            raise InputError(
                f"The parties must share {columns} columns, one or more each; got {self.widths}."
            )
        path = encoder if "." in encoder else f"{__package__}.{encoder}"
        spec = {"class_path": path, "init_args": encoder_args or {}}
        self.encoders = nn.ModuleList()
        self.tapped_layers: dict[str, list[str]] = {}
        embedding = 0
        for party, width in enumerate(self.widths):
            network = build(spec, (*rest, width), num_classes, int(torch.randint(2**62, ())))
            x = torch.zeros(2, *rest, width)
            for depth, sources in list(find_taps(network, x).layers.items())[:-1]:
                joined = self.tapped_layers.setdefault(depth, [])
                joined += [f"encoders.{party}.{source}" for source in sources]
            head, size = list(weighted_layers(network, x).items())[-1]
            network.set_submodule(head, nn.Identity())
            self.encoders.append(network)
            embedding += size
        sizes = [embedding, *hidden]
        self.top = dense_layers(sizes, dropout).append(nn.Linear(sizes[-1], num_classes))
        if len(self.widths) > 1:
            self.tapped_layers |= {
                f"party{k + 1}": [f"encoders.{k}"] for k in range(len(self.widths))
            }
        self.tapped_layers["penultimate"] = ["top:input"]
        if hidden:
            self.tapped_layers["top"] = [f"top.{len(self.top) - 1}:input"]

    def extra_repr(self) -> str:
        return f"widths={self.widths}"

    def embed(self, x: Tensor) -> Tensor:
        slices = x.split(self.widths, -1)
        return torch.cat([encode(s) for encode, s in zip(self.encoders, slices, strict=True)], 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.top(self.embed(x))
