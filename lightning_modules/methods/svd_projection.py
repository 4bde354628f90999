"""Class forgetting by singular value decomposition (Kodge, Saha and Roy, TMLR 2024)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...core.errors import InputError
from ...datamodules import DataModule
from ...datamodules.sampling import per_class
from ...networks.running import call
from ...networks.taps import INPUT, hooked, plain_weight
from ..one_shot import OneShotUnlearner
from ..strength import Dial

MOST_PATCHES = 10_000
# Orthonormal directions as rows, and how much of each the projection keeps.
Space = tuple[Tensor, Tensor]


class SVDProjection(OneShotUnlearner):
    """Makes each layer blind to input directions that only the forgotten class uses.

    Args:
        alpha_retain: Higher protects more of the retained classes' directions. By default, the
            least that quality allows.
        alpha_forget: Higher removes more of the forgotten class's.
        rows: Rows to sample from each side.
    """

    alpha_retain: float | None = None
    alpha_forget: float = 3.0
    rows: int = 900

    kinds = ("classes",)
    dial = Dial(100.0, option="alpha_retain", stronger=-1, helps=("alpha_forget", 10))
    search = {"alpha_retain": (3, 3000), "alpha_forget": (1, 1000)}

    def check(self) -> None:
        self.require_positive("alpha_retain", "alpha_forget", "rows")

    def accept(self, data: DataModule) -> None:
        super().accept(data)
        if not self.editable_layers():
            raise InputError(
                "SVDProjection edits the weights of linear and convolutional layers, and this "
                "network's are all frozen or parametrised. Choose another method."
            )

    def editable_layers(self) -> dict[str, nn.Parameter]:
        return {
            name: weight
            for name, layer in self.network.named_modules()
            if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
            if (weight := plain_weight(layer)) is not None and weight.requires_grad
        }

    @torch.no_grad()
    def edit(self) -> None:
        assert self.alpha_retain is not None
        sides = self.data.rows.retain, self.data.rows.forget
        retain, forget = self.once("spaces", lambda: list(map(self.spaces, sides)))
        weights = self.editable_layers()
        for name in retain:
            kept, gone = (
                scaled(retain[name], self.alpha_retain),
                scaled(forget[name], self.alpha_forget),
            )
            projected = project(weights[name].flatten(1).float(), kept, gone)
            weights[name].copy_(projected.view(weights[name].shape))

    def spaces(self, rows: np.ndarray) -> dict[str, Space]:
        records = self.data.records
        inputs: dict[str, list[Tensor]] = {}
        count = max(1, self.rows // len(np.unique(records.y[rows])))
        loader = self.data.in_order(
            per_class(records, rows, count, self.seed_for()), self.device, 100
        )

        def keep(source: str, layer: nn.Module, value: Tensor) -> None:
            columns = self.patches(layer, value) if isinstance(layer, nn.Conv2d) else value
            columns = columns.flatten(0, -2).float()
            chosen = torch.randperm(len(columns), generator=self.generator)
            inputs.setdefault(source, []).append(columns[chosen[: MOST_PATCHES // len(loader) + 1]])

        sources = [name + INPUT for name in self.editable_layers()]
        with hooked(self.network, sources, keep):
            for batch in loader:
                call(self.network, batch.x)
        return {s.removesuffix(INPUT): space(torch.cat(x)) for s, x in inputs.items()}

    def patches(self, conv: nn.Conv2d, maps: Tensor) -> Tensor:
        """The convolution's inputs, from a random window three kernels wide."""
        for axis, kernel, dilation in zip((2, 3), conv.kernel_size, conv.dilation, strict=True):
            if (spare := maps.shape[axis] - 3 * kernel * dilation) > 0:
                start = int(torch.randint(spare + 1, (), generator=self.generator))
                maps = maps.narrow(axis, start, 3 * kernel * dilation)
        padding = 0 if isinstance(conv.padding, str) else conv.padding
        return F.unfold(maps, conv.kernel_size, conv.dilation, padding, conv.stride).mT


def space(inputs: Tensor) -> Space:
    """Each direction has its share of the inputs' energy."""
    if len(inputs) > inputs.shape[1]:
        energy, columns = torch.linalg.eigh((inputs.T @ inputs).cpu().double())
        energy, directions = energy.clamp(min=0).to(inputs), columns.T.to(inputs)
    else:
        _, singular, directions = torch.linalg.svd(inputs, full_matrices=False)
        energy = singular.square()
    return directions, energy / energy.sum().clamp(min=1e-30)


def scaled(where: Space, alpha: float) -> Space:
    directions, share = where
    return directions, alpha * share / ((alpha - 1) * share + 1)


def project(weight: Tensor, retain: Space, forget: Space) -> Tensor:
    """W · (I − P_f · (I − P_r))ᵀ, without forming either projection."""

    def onto(rows: Tensor, where: Space) -> Tensor:
        return (rows @ where[0].T * where[1]) @ where[0]

    return weight - onto(weight - onto(weight, retain), forget)
