"""Read other people's checkpoints without running any code from them."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ..core.errors import InputError, listing
from .files import Inert, read_json, read_with_stand_ins
from .hashing import weights_digest

State = dict[str, torch.Tensor]
CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network")
USUAL_PREFIX = re.compile(r"((module|model)\.)*")
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
# The key of the tensors at the top of a checkpoint.
TOP = "top"
# Where a Hugging Face model keeps its weights, in order of preference.
HUB_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Torch's old and new names for the two parts of a normalised weight.
WEIGHT_NORM = {
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}
# Words in the names of tensors that training saves beside a network: a loss's, and metrics'.
BOOKKEEPING = re.compile(
    r"(^|[._])(loss(es)?|criterion|(class|pos)_weights?|metrics?|acc|accuracy|f1|auc|auroc"
    r"|confmat|mean_value|max_value|min_value|total_ops|total_params)($|[._])",
    re.IGNORECASE,
)
SAVE_WEIGHTS = (
    "Load it yourself if you trust it, and save the weights alone with "
    "torch.save(model.state_dict(), path)."
)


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
            _refuse_pickled_models(found, path)
            found = next((found[k] for k in CONTAINERS if isinstance(found.get(k), Mapping)), found)
        state = {str(name): value for name, value in found.items() if torch.is_tensor(value)}
    if not state:
        parts = [name for name, part in found.items() if _flat(part)]
        raise InputError(f"{path} has weights under {listing(parts)}. Name one as {path}:KEY.")
    return state


def weights_for(network: nn.Module, source: Path) -> State:
    """The weights in `source` under the network's names. Of several sets, the user must choose."""
    path, key = file_and_key(source)
    found, wanted = read_checkpoint(path), network.state_dict()
    sets = _weight_sets(network, found)
    if key is None:
        _refuse_pickled_models(found, path, sets)
        refuse_several(sets, path)
        key = next(iter(sets), None)
    if key is not None and sets and key not in sets:
        raise InputError(f"{path} has no weights under {key!r}, only under {listing(sets)}.")
    state = sets[key] if key in sets else without_prefix(read_state(source), wanted)
    return {k: v for k, v in state.items() if k in wanted or not _is_bookkeeping(k, state)}


def weight_sets(network: nn.Module, path: Path) -> dict[str, State]:
    """The different sets of weights in a file that fit the network, such as raw and averaged."""
    return _weight_sets(network, read_checkpoint(path))


def _weight_sets(network: nn.Module, found: Mapping[Any, Any]) -> dict[str, State]:
    flat, wanted = _flat(found), network.state_dict()
    names = [name for name, _ in network.named_parameters()]
    known = {*names, *(_respelled(name) for name in names)}
    sets = {
        p: _below(p, flat) for p in _best_prefixes(flat, known) if _below(p, flat).keys() & known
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
        if len(listed) == len(names) and all(map(_fits, listed, map(wanted.__getitem__, names))):
            sets[prefix] = dict(zip(names, listed, strict=True))
    sets = {prefix: _completed(state, wanted) for prefix, state in sets.items()}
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


def _refuse_pickled_models(
    found: Mapping[Any, Any], path: Path, sets: Collection[str] = ()
) -> None:
    """A model that was pickled whole may be the one in use, whatever else the file holds."""
    if models := [k for k, part in found.items() if isinstance(part, Inert) and part.is_model]:
        other = "".join(f" Or take the weights under {key!r}, as {path}:{key}" for key in sets)
        raise InputError(
            f"{path} holds a pickled model under {listing(models)}, which could run code and is "
            f"never loaded. {SAVE_WEIGHTS}{other}"
        )


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """What a file, an index of shards or a model's folder holds. Pickled objects are `Inert`."""
    if path.is_dir():
        files = [*(path / name for name in HUB_FILES), *path.glob("*.index.json")]
        file = next((file for file in files if file.is_file()), None)
        if file is None:
            raise InputError(f"{path} is a folder without {listing(HUB_FILES)}. Name the file.")
        path = file
    if _format(path) != "index":
        return _read_file(path)
    folder = _folder_of_shards(path)
    return {k: v for name in _shards(path) for k, v in _read_file(folder / name).items()}


def _format(path: Path) -> str:
    """Told by content, because the Hugging Face cache links to files that have no suffix."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is only a Git LFS pointer. Fetch the weights: git lfs pull.")
    if start[7:9] == b"\0{":
        return "safetensors"
    return "index" if start.startswith(b"{") else "torch"


def _read_file(path: Path) -> Mapping[Any, Any]:
    if _format(path) == "safetensors":
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            return load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is not a whole safetensors file: {error}.") from error
    try:
        found = read_with_stand_ins(path)
    except Exception as error:
        # Unpickling a damaged file can raise nearly anything.
        raise InputError(f"{path} {_why_unreadable(path, error)}. {SAVE_WEIGHTS}") from error
    if isinstance(found, Inert):
        raise InputError(
            f"{path} is a pickled {'model' if found.is_model else 'object'}, which could run code "
            f"and is never loaded. {SAVE_WEIGHTS}"
        )
    if isinstance(found, Mapping):
        if _flat(found):
            return found
        _refuse_pickled_models(found, path)
    raise InputError(f"{path} holds no state dict. Save torch.save(model.state_dict(), path).")


def _why_unreadable(path: Path, error: Exception) -> str:
    if "torchscript" in str(error).lower():
        return "is a TorchScript program, which is never run"
    if "GLOBAL" in str(error):
        return "holds pickled Python objects, which could run code and are never loaded"
    if zipfile.is_zipfile(path) and "Unsupported operand" in str(error):
        return "was saved with a pickle_protocol that torch cannot read safely"
    return "is damaged, or was written by neither torch.save nor safetensors"


def _shards(index: Path) -> list[str]:
    try:
        names = sorted(set(read_json(index)["weight_map"].values()))
        beside = all(Path(name).name == name for name in names)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{index} is no index of shards. Name the file of weights.") from error
    if not (names and beside):
        raise InputError(f"{index} must list shards that lie in its own folder.")
    return names


def _folder_of_shards(index: Path) -> Path:
    """In the Hugging Face cache, shards have their names only beside the link to their index."""
    links = index.parent.parent.glob("snapshots/**/*.index.json")
    folders = [link.parent for link in links if link.resolve() == index]
    if len(folders) > 1:
        raise InputError(f"Several revisions share {index}. Name one of {listing(folders)}.")
    return folders[0] if folders else index.parent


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


def locate_weights(name: Path | str) -> Path:
    """The absolute path of a file or folder, or of the download of a model on the Hub."""
    source = locate_pretrained(str(name))
    return Path(source) if Path(source).is_absolute() else _download(source)


def read_pretrained(source: str) -> State:
    return read_state(Path(source) if Path(source).is_absolute() else _download(source))


def _download(model: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    def fetch(file: str) -> Path:
        cached = try_to_load_from_cache(model, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, file))

    problem = (
        f"{model} is no file here, and its weights could not be fetched from the Hugging Face Hub"
    )
    remedy = "Check the name, or download them and give their path."
    try:
        for file in HUB_FILES:
            with suppress(EntryNotFoundError):
                path = fetch(file)
                for shard in _shards(path) if _format(path) == "index" else ():
                    fetch(shard)
                return path
    except (OSError, ValueError) as error:
        raise InputError(f"{problem} ({type(error).__name__}). {remedy}") from error
    raise InputError(f"{problem}: it is out of reach, or has no {listing(HUB_FILES)}. {remedy}")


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
    placed = _completed(placed, wanted)
    return {k: v for k, v in placed.items() if k in wanted and _fits(v, wanted[k])}


def _fits(value: torch.Tensor, place: torch.Tensor) -> bool:
    # A lazy layer takes its shape from what it loads.
    return is_lazy(place) or value.shape == place.shape


def _completed(state: State, wanted: Mapping[str, torch.Tensor]) -> State:
    """`state` with the network's names for normalised weights, and with every tied weight."""
    renamed = {_respelled(name): name for name in wanted if name not in state}
    state = {renamed.get(name, name): value for name, value in state.items()}
    for names in _tied(wanted):
        if stored := [name for name in names if name in state]:
            state |= {name: state[stored[0]] for name in names if name not in stored}
    return state


def _respelled(name: str) -> str:
    for old, new in WEIGHT_NORM.items():
        if name.endswith(old):
            return name.removesuffix(old) + new
        if name.endswith(new):
            return name.removesuffix(new) + old
    return name


def _tied(wanted: Mapping[str, torch.Tensor]) -> list[list[str]]:
    """The names of each tensor that has several. Safetensors stores it under only one."""
    names = defaultdict(list)
    for name, value in wanted.items():
        if not is_lazy(value) and value.data_ptr():
            names[value.data_ptr(), value.shape, value.stride()].append(name)
    return [group for group in names.values() if len(group) > 1]


def _is_bookkeeping(name: str, state: State) -> bool:
    """Whether a network may lack this tensor. If it lacks a layer's, the model was misread."""
    owner = name[: name.rfind(".") + 1]
    weight = state.get(f"{owner}weight")
    layer = f"{owner}bias" in state or (weight is not None and weight.ndim > 1)
    # Counters and indices are not learned.
    return not layer and (state[name].dtype == torch.long or bool(BOOKKEEPING.search(name)))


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
        if name in state and not _fits(state[name], value)
    ]
    untied = [
        name
        for first, *others in _tied(wanted)
        for name in others
        if {first, name} <= state.keys() and not torch.equal(state[first], state[name])
    ]
    # Old checkpoints lack BatchNorm's step counter, and torch loads them all the same.
    missing = [k for k in wanted if k not in state and not k.endswith("num_batches_tracked")]
    problems = {
        "The weights lack": missing,
        "The network has no place for": [name for name in state if name not in wanted],
        "Shapes differ from the network's:": shapes,
        "These differ from the weights that the network ties them to:": untied,
        "These weights are not finite:": [k for k, v in state.items() if v.isnan().any()],
    }
    remedy = "Check --network and its arguments."
    return [f"{what} {listing(names, 5)}. {remedy}" for what, names in problems.items() if names]
