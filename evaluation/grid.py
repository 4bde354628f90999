"""The grid that a study's YAML describes."""

from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import yaml

from .. import configs
from ..core.errors import InputError, listing
from ..core.settings import Spec, import_class
from ..datamodules import Request
from ..lightning_modules import Unlearner

Options = dict[str, Any]
ORIGINAL_KEYS = {"config", "data", "network", "model", "trainer", "target_gap", "methods"}
RUN_KEYS = ("stop", "stopping", "tune", "trials", "curves")


@dataclass(frozen=True)
class Source:
    """One original model. `config` is that of `vestige train`; None for an existing run."""

    name: str
    seed: int
    config: Options | None
    methods: dict[str, Options]

    @property
    def folder(self) -> Path:
        return Path(self.name) / f"seed-{self.seed}"


@dataclass(frozen=True)
class Grid:
    """Every method runs on every request, for every original and seed.

    Args:
        title: The report's heading.
        originals: By name: a training `config`, and changes to its `data`, `network`, `model`
            and `trainer`. Under `methods`, changes to methods' options for this original.
        original: An existing run, such as an adopted model, to use instead.
        networks: By name, a `class_path` and `init_args` to try on each original.
        parties: Numbers of parties to try, for originals whose network is `Parties`.
        requests: By name, the options of `--forget`.
        methods: By name: a `config` or a `model` (by default the name), its options, and any of
            `stop`, `stopping`, `tune`, `trials` and `curves`.
        seeds: Each trains the originals anew, and draws its own fraction.
        references: Retrained models for each request.
        curves: What to audit after every epoch.
        refit_statistics: False leaves BatchNorm's statistics as the papers' code does.
        pages: Also write the first seed's own audit pages, with ROC curves and t-SNE.
        scale: reduced applies the changes under `reduced`.
        reduced: Changes to these options, and under `every` to each original.
        roots: Where each dataset is, by its class name: `--roots.CIFAR10 PATH`.
        only: Run just the originals with these names.
    """

    title: str = "Study"
    originals: dict[str, Options] = field(default_factory=dict)
    original: Path | None = None
    networks: dict[str, Options] = field(default_factory=dict)
    parties: list[int] = field(default_factory=list)
    requests: dict[str, Options] = field(default_factory=dict)
    methods: dict[str, Options] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0])
    references: int = 6
    curves: Literal["all", "membership", "accuracy"] = "all"
    refit_statistics: bool = True
    pages: bool = False
    scale: Literal["full", "reduced"] = "full"
    reduced: Options = field(default_factory=dict)
    roots: dict[str, str] = field(default_factory=dict)
    only: list[str] = field(default_factory=list)

    def scaled(self) -> "Grid":
        """The grid at its scale, and checked."""
        changes = dict(self.reduced) if self.scale == "reduced" else {}
        every, each = changes.pop("every", {}), changes.pop("originals", {})
        if unknown := [
            *(changes.keys() - vars(self).keys()),
            *(set(self.only) - self.originals.keys()),
        ]:
            raise InputError(f"The study has no option or original named {listing(unknown)}.")
        originals = {
            name: merged(merged(original, every), each.get(name, {}))
            for name, original in self.originals.items()
            if name in (self.only or self.originals)
        }
        grid = replace(self, originals=originals, reduced={}, only=[], **changes)
        if not (
            (grid.originals or grid.original) and grid.requests and grid.methods and grid.seeds
        ):
            raise InputError(
                "A study needs originals (or --original), requests, methods and seeds."
            )
        names = [*grid.originals, *grid.networks, *grid.requests, *grid.methods]
        if bad := [
            n
            for n in names
            if n.startswith(".") or set(n) & set("/\\") or n in ("", "original", "audit")
        ]:
            raise InputError(
                f"Names in a study become folders, and {listing(bad)} cannot. Rename them."
            )
        return grid

    def sources(self) -> list[Source]:
        if self.original:
            return [Source("model", seed, None, self.methods) for seed in self.seeds]
        sources = []
        axes: tuple = self.originals, self.networks or [None], self.parties or [None], self.seeds
        for name, network, parties, seed in product(*axes):
            own, config = self.originals[name], self._training(self.originals[name])
            if network is not None:
                config["network"], name = (
                    _in_package(self.networks[network], "networks"),
                    f"{name}-{network}",
                )
            if parties is not None:
                config["network"] = merged(config["network"], {"init_args": {"parties": parties}})
                name = f"{name}-{parties}-parties"
            changes = {k: v for k, v in own.get("methods", {}).items() if k in self.methods}
            sources.append(Source(name, seed, config, merged(self.methods, changes)))
        return sources

    def request(self, name: str, seed: int) -> Request:
        try:
            options: Options = {"seed": seed} | self.requests[name]
            return Request(**options)
        except TypeError as error:
            raise InputError(f"The request {name!r} has an unknown option: {error}.") from error

    def _training(self, original: Options) -> Options:
        if unknown := original.keys() - ORIGINAL_KEYS:
            raise InputError(
                f"An original takes {listing(sorted(ORIGINAL_KEYS))}, not {listing(unknown)}."
            )
        config = _load(original.get("config"))
        for part, package in (("data", "datamodules"), ("network", "networks")):
            change = original.get(part, {})
            if "class_path" in change:
                config[part] = _in_package(change, package)
            elif part not in config:
                raise InputError(f"An original needs a config, or a class_path for its {part}.")
            else:
                config[part] = merged(config[part], {"init_args": change})
        if root := self.roots.get(config["data"]["class_path"].rpartition(".")[2]):
            config["data"] = merged(config["data"], {"init_args": {"root": root}})
        return merged(
            config, {k: original[k] for k in ("model", "trainer", "target_gap") if k in original}
        )


def method_of(name: str, options: Options) -> tuple[Spec, Options]:
    """A method's spec, and the options of its run."""
    options = dict(options)
    config = _load(options.pop("config", None))
    run = {
        key: options.pop(key, config.get(key))
        for key in RUN_KEYS
        if key in options or key in config
    }
    spec = config.get("model") or _in_package(
        {"class_path": options.pop("model", name)}, "lightning_modules"
    )
    fields = import_class(spec["class_path"], Unlearner).__dataclass_fields__
    if unknown := options.keys() - fields.keys():
        raise InputError(f"The method {name!r} has no option {listing(unknown)}.")
    return merged(spec, {"init_args": options}), run


def merged(base: Options, changes: Options) -> Options:
    """`base` with `changes` applied at every depth."""
    return base | {
        key: merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def _load(name: str | None) -> Options:
    return yaml.safe_load(configs.find(name).read_bytes()) if name else {}


def _in_package(spec: Spec, package: str) -> Spec:
    path = spec["class_path"]
    return spec | {"class_path": path if "." in path else f"vestige.{package}.{path}"}
