"""The base of the unlearning methods."""

import time
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from ..core.errors import InputError, listing
from ..core.settings import Spec
from ..datamodules import Batch, DataModule
from ..datamodules.sampling import shuffled
from ..networks import Parties, evaluating
from ..networks.outputs import find_task
from ..networks.running import call, copy_of, forward, has_layers, set_task, task_of
from ..networks.taps import INPUT, find_head, hooked
from . import refitting
from .cost import Outline
from .learner import Learner
from .outcome import Outcome, same_parameters
from .refitting import as_before, other_buffers, running_statistics
from .strength import LONGER, Dial, Search

T = TypeVar("T")
# As many as BatchNorm's usual momentum averages over, at a batch size of 64.
STATISTICS_ROWS = 1280


class Unlearner(Learner):
    """Removes the request of its datamodule from a trained `network`, in place.

    Args:
        fresh: Builds the untrained network, for methods that need one. By default a copy of
            `network` has its layers reset.
        head: The name of the final linear layer. By default it is found.
        metric: The measure of quality that the search for a strength keeps. By default accuracy
            and balanced accuracy.
        outline: How the original was trained, for methods that size themselves by that.
        refit_statistics: Compute BatchNorm's running statistics anew from retained rows. Only
            the papers' protocols turn this off, and no audit clears such a model.
        absorb_statistics: Let BatchNorm's scales and shifts take up the first such change, so
            that the method starts from the original's outputs.
    """

    fresh: Callable[[], nn.Module] | None = field(default=None, compare=False)

    head: str | None = field(default=None, compare=False)

    metric: str | None = field(default=None, compare=False)

    outline: Outline | None = field(default=None, compare=False)

    refit_statistics: bool = True
    absorb_statistics: bool = False

    # Whether the result owes nothing to the original or to the forgotten rows.
    exact: ClassVar[bool] = False
    # Whether it reads no forgotten row. Audits then run it on the references too. Not inherited.
    blind: ClassVar[bool] = False
    kinds: ClassVar[tuple[str, ...]] = ("classes", "records")
    # Defaults that depend on the kind of request.
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    # How it searches for its strength, where that option is None.
    dial: ClassVar[Dial] = Dial(1e-3, helps=LONGER)
    # What `--tune` searches, on a log scale.
    search: ClassVar[dict[str, tuple[float, float]]] = {"lr": (1e-6, 0.3)}
    needs_head: ClassVar[bool] = False
    needs_input_gradients: ClassVar[bool] = False
    needs_untrained: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._shared: dict[str, Any] = {}
        self._start: list[nn.Module] = []

    @classmethod
    def defaults(cls, kind: str, recipe: dict[str, Any]) -> dict[str, Any]:
        """Options for this kind of request, given the recipe that trained the model."""
        return cls.presets.get(kind, {})

    @property
    def unbounded(self) -> bool:
        """An ascent without end can pass the retrain's level, so commands add a stopping rule."""
        return False

    @property
    def searches(self) -> bool:
        return getattr(self, self.dial.option, 0) is None

    def apply_presets(self, kind: str) -> None:
        for name, value in self.defaults(kind, {}).items():
            if not self.was_given(name):
                setattr(self, name, value)

    def spec_as_asked(self) -> Spec:
        """Before a search, only the given options: to state another would fix it."""
        options = {
            k: v for k, v in self.settings().items() if self.was_given(k) or not self.searches
        }
        return self.spec() | {"init_args": options}

    def may_change(self, name: str) -> bool:
        return hasattr(self, name) and not self.was_given(name)

    def first_trial(self) -> dict[str, Any]:
        """The options that the search starts from."""
        others = dict(self.dial.others)
        # Without a class, the statistics differ so much that the model may not recover.
        if self.data.rows.classes and self.refit_statistics and running_statistics(self.network):
            others["absorb_statistics"] = True
        others = {name: value for name, value in others.items() if self.may_change(name)}
        return {self.dial.option: self.dial.first_for(self.data.rows.kind)} | others

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """For work that does not depend on the strength, so that the search's trials share it."""
        if name not in self._shared:
            self._shared[name] = compute()
        return self._shared[name]

    def setup(self, stage: str) -> None:
        self._start = [copy_of(self.network)] if stage == "fit" and self.searches else []
        super().setup(stage)

    def settle_options(self) -> None:
        if self._start:
            self._search_from(self._start.pop())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        vars(self).update(self.resume_state.get("search", {}).get("options", {}))

    def accept(self, data: DataModule) -> None:
        """Refuse a request that this method cannot serve, before any training."""
        name = type(self).__name__
        # A retrain needs none of the forgotten rows, so they may be gone.
        asked = isinstance(data, DataModule) and (
            data.rows.before is not None if self.exact else len(data.rows.forget) > 0
        )
        if not asked:
            raise InputError(
                f"{name} needs a request: fit it with datamodule=data.forgetting(...)."
            )
        if data.rows.classes and data.num_classes == 2 and has_layers(self.network):
            with evaluating(self.network), torch.no_grad():
                scores = task_of(self.network).scores(call(self.network, self.example(data)))
            if scores.shape[1] == 1:
                raise InputError(
                    "A model with one logit that forgets a class is a constant. Forget records, "
                    "or delete the model."
                )
        if data.rows.kind not in self.kinds:
            raise InputError(
                f"{name} forgets {self.kinds[0]} only, and this request is for {data.rows.kind}. "
                "Choose another method."
            )

        if not has_layers(self.network):
            raise InputError(
                f"{name} changes a network's weights, and the recipe shows none. Use Retrain, or "
                "give the recipe an `expose` method."
            )
        x = self.example(data)
        find_task(self.network, x, data.num_classes)
        if self.needs_input_gradients and not _can_perturb(self.network, x):
            raise InputError(
                f"{name} perturbs one tensor of real inputs, and token ids, category codes or "
                "several inputs cannot be. Choose another method."
            )
        if self.needs_untrained and not self.fresh:
            _reset(self.network)
        if self.needs_head:
            head = find_head(self.network, self.example(data), self.head)
            if head is None or not isinstance(self.network.get_submodule(head), nn.Linear):
                raise InputError(
                    f"{name} needs a network whose logits are the outputs of one nn.Linear. "
                    "Choose another method."
                )
            self.head_name = head
        if not self.exact and (learned := self._buffers_from_data()):
            raise InputError(
                f"The network's buffers {listing(learned, 5)} were set from its training rows, "
                f"and {name} would leave the forgotten ones in them. Use Retrain. If they are "
                "constants, set them in the network's constructor."
            )

    def prepare(self) -> None:
        """Runs before the optimiser is made: the place to add or freeze parameters."""

    def take_over(self) -> None:
        self.accept(self.data)
        self.apply_presets(self.data.rows.kind)
        self.start_from_original()
        self.data = self.data.for_network(self.network)
        self.prepare()

    def start_from_original(self) -> None:
        self.refit_preprocessing(self.network)
        self.remember(copy_of(self.network))

    def refit_preprocessing(self, network: nn.Module) -> None:
        if self.data.preprocessing:
            old = self.data.for_network(as_before(network, self.data)).preprocessing
            assert old is not None
            refitting.refit_preprocessing(network, self.data, old)

    def remember(self, original: nn.Module) -> None:
        # In a tuple it is no submodule: never trained, switched to train mode or saved.
        self._original = (original.eval().requires_grad_(False),)

    def settle_weights(self) -> None:
        # Left alone, the statistics would hold the forgotten rows: from the original's last
        # batches, and nearly whole after a pass over the forget set.
        if self._statistics_rows is not None:
            batches = self.data.in_order(self._statistics_rows, self.device, 128)
            refitting.refit_statistics(self.network, batches)

    def on_fit_start(self) -> None:
        self._statistics_rows = None
        if self.refit_statistics and not self.exact and running_statistics(self.network):
            rows = shuffled(self.data.records, self.data.rows.retain, "statistics")
            self._statistics_rows = np.resize(rows, min(max(len(rows), 2), STATISTICS_ROWS))
            if self.absorb_statistics and self.resume_state["epochs"] == 0:
                with self.meter.counting():
                    batches = self.data.in_order(self._statistics_rows, self.device, 128)
                    refitting.absorb_statistics(self.network, batches)
        super().on_fit_start()
        self.share_prefix(self.teacher.to(self.device))
        shape, self._taught_epoch = (len(self.data.records), self.data.num_classes), -1
        keep = self.trainer.world_size == 1 and np.prod(shape) <= 2**26 and not self.data.augments
        self._taught = torch.full(shape, torch.nan, device=self.device) if keep else None

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if stage == "fit":
            self.outcome().note_on(self.network)

    def outcome(self) -> Outcome:
        failure = (
            f"The loss or the weights were not finite in epoch {self.resume_state['diverged']}."
        )
        stale = not (self.refit_statistics or self.exact) and running_statistics(self.network)
        return Outcome(
            failure=failure if self.diverged else None,
            changed=not same_parameters(self.network, self.teacher),
            old_statistics=bool(stale),
            exact=self.exact and not self.diverged,
        )

    @property
    def teacher(self) -> nn.Module:
        """The network as it was before unlearning, frozen and in eval mode."""
        return self._original[0]

    def teach(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return self.shard_forward(partial(forward, self.teacher), x)

    def original_logits(self, batch: Batch) -> Tensor:
        """`teach(batch.x)`. Without augmentation, each row is only ever run once."""
        if self._taught is None:
            return self.teach(batch.x)
        if self._taught_epoch != self.current_epoch:
            self._taught_epoch = self.current_epoch
            rows = np.unique(np.concatenate([walk.rows for walk in self.passes(self.data.rows)]))
            new = self._taught[rows, 0].isnan().cpu().numpy()
            for some in self.data.in_order(rows[new], self.device):
                self._taught[some.rows] = self.teach(some.x).float()
        return self._taught[batch.rows]

    @property
    def head_layer(self) -> Any:
        return self.network.get_submodule(self.head_name)

    def example(self, data: DataModule) -> Tensor:
        return data.example_for(self.network)

    def with_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the input of the head."""

        joined = self.shard_forward(lambda rows: torch.cat(self._through_head(rows), 1), x)
        width = self.head_layer.in_features
        return joined[:, :-width], joined[:, -width:].to(self.head_layer.weight.dtype)

    def bottom_and_top(self, x: Tensor) -> tuple[Tensor, nn.Module]:
        """The embeddings and the model that reads them. An ordinary classifier is one party."""
        if isinstance(self.network, Parties):
            return self.shard_forward(self.network.embed, x), self.network.top
        return self.shard_forward(lambda rows: self._through_head(rows)[1], x), self.head_layer

    def _through_head(self, x: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with hooked(self.network, [self.head_name + INPUT], lambda *tap: seen.append(tap[2])):
            return forward(self.network, x), seen[-1]

    def reinitialise_layers(self, names: Sequence[str]) -> None:
        fresh = self.untrained()
        for name in names:
            self.network.get_submodule(name).load_state_dict(fresh.get_submodule(name).state_dict())

    def untrained(self, purpose: str = "fresh") -> nn.Module:
        """A newly initialised network, the same on every rank and after resuming."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed_for(purpose))
            network = self.fresh() if self.fresh else _reset(self.teacher)
        set_task(network, task_of(self.network))
        return network.to(self.device)

    def _search_from(self, start: nn.Module) -> None:
        def build(options: dict[str, Any]) -> Unlearner:
            trial = replace(self, network=copy_of(start), **options)
            trial._shared = self._shared
            return trial

        started = time.perf_counter()
        # Every rank searches, so that none waits long enough to time out.
        with isolate_rng(include_cuda=False):
            found = Search(self, build, start).run()
        self.resume_state["search"] = self.trainer.strategy.broadcast(found)
        self.resume_state["seconds"] += time.perf_counter() - started
        vars(self).update(self.resume_state["search"]["options"])

    def _buffers_from_data(self) -> list[str]:
        """Those that every new network agrees on, and that this one has otherwise."""
        own = other_buffers(self.network)
        if not (own and self.fresh):
            return []
        with torch.random.fork_rng([]):
            new = []
            for seed in range(2):
                torch.default_generator.manual_seed(seed)
                new.append(self.fresh().state_dict())
        return [
            name
            for name, value in own.items()
            if torch.equal(new[0][name], new[1][name])
            and not torch.equal(value.cpu(), new[0][name])
        ]


def _can_perturb(network: nn.Module, x: Tensor) -> bool:
    """Whether the inputs have a gradient, and may take any value."""
    if not x.is_floating_point():
        return False
    with evaluating(network), torch.enable_grad():
        shifted = [(x.detach() + shift).requires_grad_() for shift in (-100.5, 100.5)]
        try:
            # A bad index on a GPU would end the process.
            on_cpu = network if x.is_cpu else copy_of(network).cpu()
            torch.autograd.grad([forward(on_cpu, s.cpu()).sum() for s in shifted], shifted)
        except (IndexError, RuntimeError):
            return False
    return True


def _reset(trained: nn.Module) -> nn.Module:
    network = copy_of(trained).cpu()
    for parameter in network.parameters():
        parameter.data.fill_(torch.nan)
    # Children first, as in construction, so that a parent's own scheme wins.
    with torch.random.fork_rng([]):
        for module in reversed(list(network.modules())):
            reset = getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None))
            if reset is not None:
                reset()
    if stale := [name for name, value in network.named_parameters() if value.isnan().any()]:
        raise InputError(
            f"No layer resets {listing(stale)}. Pass fresh=, a function that builds the network, "
            "or give the recipe an `untrained` method."
        )
    return network
