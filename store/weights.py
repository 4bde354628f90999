"""Read other people's checkpoints without running any code from them."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import torch

from .errors import InputError, listing
from .files import read_tensors

State = dict[str, torch.Tensor]
CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network")
USUAL_PREFIX = re.compile(r"((module|model)\.)*")
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")


def read_state(path: Path) -> State:
    """A state dict, a Lightning or training checkpoint that holds one, or safetensors."""
    if path.suffix.lower() == ".safetensors" and path.is_file():
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            return load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is not a whole safetensors file: {error}.") from error
    found = read_tensors(path)
    if isinstance(found, Mapping):
        found = next((found[k] for k in CONTAINERS if isinstance(found.get(k), Mapping)), found)
    if not isinstance(found, Mapping) or not any(map(torch.is_tensor, found.values())):
        raise InputError(f"{path} holds no state dict. Save torch.save(model.state_dict(), path).")
    return {str(name): value for name, value in found.items() if torch.is_tensor(value)}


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
    return {k.removeprefix(best[0]): value for k, value in state.items() if k.startswith(best[0])}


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
