"""Read other people's checkpoints without running any code from them."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..core.errors import InputError, listing
from .files import read_tensors
from .hashing import weights_digest

State = dict[str, torch.Tensor]
CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network")
USUAL_PREFIX = re.compile(r"((module|model)\.)*")
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
# The key of the tensors at the top of a checkpoint.
TOP = "top"


def file_and_key(source: Path) -> tuple[Path, str | None]:
    """`model.ckpt:ema` names one set of weights in a file that has several."""
    name, colon, key = source.name.rpartition(":")
    return (
        (source.with_name(name), key) if colon and name and not source.exists() else (source, None)
    )


def read_state(source: Path) -> State:
    """A state dict, a Lightning or training checkpoint that holds one, or safetensors."""
    path, key = file_and_key(source)
    found = read_checkpoint(path)
    if key not in (None, TOP):
        state = _below(f"{key}.", _flat(found))
    else:
        if key is None:
            found = next((found[k] for k in CONTAINERS if isinstance(found.get(k), Mapping)), found)
        state = {str(name): value for name, value in found.items() if torch.is_tensor(value)}
    if not state:
        parts = [name for name, part in found.items() if _flat(part)]
        raise InputError(f"{path} has weights under {listing(parts)}. Name one as {path}:KEY.")
    return state


def weights_for(network: nn.Module, source: Path) -> State:
    """The weights in `source` under the network's names. Of several sets, the user must choose."""
    path, key = file_and_key(source)
    sets = weight_sets(network, path)
    if key is None and len(sets) == 1:
        (key,) = sets
    elif key is None:
        refuse_several(sets, path)
    if key in sets:
        return sets[key]
    if key is not None and sets:
        raise InputError(f"{path} has no weights under {key!r}, only under {listing(sets)}.")
    return without_prefix(read_state(source), network.state_dict())


def weight_sets(network: nn.Module, path: Path) -> dict[str, State]:
    """The different sets of weights in a file that fit the network, such as raw and averaged."""
    found, wanted = read_checkpoint(path), network.state_dict()
    flat = _flat(found)
    names = [name for name, _ in network.named_parameters()]
    sets = {
        p: _below(p, flat) for p in _best_prefixes(flat, names) if _below(p, flat).keys() & names
    }
    if "" in sets:
        # What else is at the top belongs to the network only if it is no nested part.
        others = tuple(prefix for prefix in sets if prefix)
        top = _flat({name: value for name, value in found.items() if torch.is_tensor(value)})
        sets[""] = {
            k: v for k, v in flat.items() if (k in top or k in wanted) and not k.startswith(others)
        }
    # Some averagers keep a plain list of the parameters.
    for prefix in (name.removesuffix("0") for name in flat if name.endswith(".0")):
        listed = list(_below(prefix, flat).values())
        if [value.shape for value in listed] == [wanted[name].shape for name in names]:
            sets[prefix] = dict(zip(names, listed, strict=True))
    fullest = max(sets.values(), key=len, default={})
    distinct: dict[str, tuple[str, State]] = {}
    for prefix, state in sets.items():
        # An average may leave out the buffers.
        state = {k: v for k, v in fullest.items() if k in wanted} | state
        own = weights_digest({k: v for k, v in state.items() if k in wanted})
        distinct.setdefault(own, (prefix.removesuffix(".") or TOP, state))
    return dict(distinct.values())


def refuse_several(sets: Collection[str], path: Path) -> None:
    if len(sets) > 1:
        raise InputError(
            f"{path} holds {len(sets)} different sets of weights, under {listing(sets)}. Name the "
            f"one that you use after a colon, as in {path}:{list(sets)[-1]}"
        )


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    if path.suffix.lower() == ".safetensors" and path.is_file():
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            return load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is not a whole safetensors file: {error}.") from error
    found = read_tensors(path)
    if not (isinstance(found, Mapping) and _flat(found)):
        raise InputError(f"{path} holds no state dict. Save torch.save(model.state_dict(), path).")
    return found


def _flat(found: Any, prefix: str = "") -> State:
    """Every tensor at any depth, under its dotted path."""
    if torch.is_tensor(found):
        return {prefix.removesuffix(".").replace("_orig_mod.", ""): found}
    parts = dict(enumerate(found)) if isinstance(found, list | tuple) else found
    if not isinstance(parts, Mapping):
        return {}
    return {
        k: v for name, part in parts.items() for k, v in _flat(part, f"{prefix}{name}.").items()
    }


def _below(prefix: str, state: State) -> State:
    return {k.removeprefix(prefix): value for k, value in state.items() if k.startswith(prefix)}


def locate_pretrained(name: str) -> str:
    """A file's absolute path, or a name on the Hugging Face Hub as it is."""
    path = Path(name).expanduser()
    on_hub = HUB_NAME.fullmatch(name) and not path.exists()
    on_hub = on_hub and path.suffix not in (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
    return name if on_hub else str(path.resolve())


def read_pretrained(source: str) -> State:
    if Path(source).is_absolute():
        return read_state(Path(source))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    file = "model.safetensors"
    try:
        cached = try_to_load_from_cache(source, file)
        return read_state(
            Path(cached if isinstance(cached, str) else hf_hub_download(source, file))
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not fetch {file} of {source} from the Hugging Face Hub "
            f"({type(error).__name__}). Download it and give its path as --pretrained."
        ) from error


def without_prefix(state: State, wanted: Mapping[str, torch.Tensor]) -> State:
    """The entries below whichever prefix, such as `module.`, fits the network's names best."""
    state = {name.replace("_orig_mod.", ""): value for name, value in state.items()}
    best = _best_prefixes(state, wanted)
    if len(best) > 1:
        best = [prefix for prefix in best if USUAL_PREFIX.fullmatch(prefix)] or best
    if len(best) > 1:
        raise InputError(f"The checkpoint holds several models, under {listing(best)}. Save one.")
    return _below(best[0], state)


def fitting_part(state: State, wanted: Mapping[str, torch.Tensor]) -> State:
    """What of `state` fits the network, or one part of it such as `backbone.`, under its names."""
    state = without_prefix(state, wanted)
    placed = {prefix + k: v for prefix in _best_prefixes(wanted, state) for k, v in state.items()}
    return {k: v for k, v in placed.items() if k in wanted and v.shape == wanted[k].shape}


def _best_prefixes(long: Collection[str], short: Collection[str]) -> list[str]:
    prefixes = {""} | {name[: dot.end()] for name in long for dot in re.finditer(r"\.", name)}
    matches = {prefix: sum(prefix + name in long for name in short) for prefix in prefixes}
    most = max(matches.values())
    return sorted(prefix for prefix in prefixes if matches[prefix] == most) if most else [""]


def misfits(state: State, wanted: Mapping[str, torch.Tensor]) -> list[str]:
    """Every way in which `state` would fail to load strictly, or load as nonsense."""
    shapes = [
        f"{name} is {tuple(state[name].shape)}, not {tuple(value.shape)}"
        for name, value in wanted.items()
        if name in state and state[name].shape != value.shape
    ]
    # Old checkpoints lack BatchNorm's step counter, and torch loads them all the same.
    missing = [k for k in wanted if k not in state and not k.endswith("num_batches_tracked")]
    problems = {
        "The weights lack": missing,
        "The network has no place for": [name for name in state if name not in wanted],
        "Shapes differ from the network's:": shapes,
        "These weights are not finite:": [k for k, v in state.items() if v.isnan().any()],
    }
    remedy = "Check --network and its arguments."
    return [f"{what} {listing(names, 5)}. {remedy}" for what, names in problems.items() if names]
