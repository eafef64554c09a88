"""A policy as one safetensors file. docs/reference/training.md gives the stored format."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from gymnasium import Space, spaces

from vecgpu.core.batch import AnyArray
from vecgpu.training.agents.sides import Roster
from vecgpu.training.model import Model, Weights
from vecgpu.training.spaces import Inputs, Outputs

VERSION = 2
# Its name in a run's folder.
POLICY = "policy.safetensors"
_KEY, _HISTORY = "vecgpu.policy", "history/"

History = dict[str, AnyArray]
Part = tuple[Model, Weights]


def write_whole(path: Path, contents: bytes) -> None:
    """Whatever stops the process, the file is the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(new: Path, path: Path) -> None:
    """Windows refuses while the old file is open, say in a virus scanner or in `evaluate`."""
    for pause in (0.01, 0.05, 0.2, 1, 2, 4) if os.name == "nt" and path.is_file() else ():
        with suppress(PermissionError):
            return os.replace(new, path)
        time.sleep(pause)
    os.replace(new, path)


def save(path: Path, parts: Sequence[Part], roster: Roster | None, history: History) -> None:
    """A policy for one agent has no roster, and stays in version 1."""
    shapes = [
        {
            "observation_space": described(model.inputs.space),
            "action_space": described(model.outputs.space),
            "hidden": model.hidden,
            "masks": model.mask_source,
            "is_normalized": model.is_normalized,
            "has_network": model.network is not None,
        }
        for model, _ in parts
    ]
    description, weights = {"version": 1} | shapes[0], parts[0][1]
    if roster:
        pairs = zip(roster.parts, shapes, strict=True)
        own = [{"side": side, "agents": agents} | shape for (side, agents), shape in pairs]
        description = {"version": VERSION, "parts": own}
        weights = {
            f"parts.{at}.{name}": x for at, part in enumerate(parts) for name, x in part[1].items()
        }
    named = weights | {_HISTORY + name: column for name, column in history.items()}
    tensors = {name: np.array(values, order="C") for name, values in named.items()}
    text = json.dumps(description)
    write_whole(
        path, safetensors.numpy.save(tensors, {_KEY: text, "sha256": _digest(text, tensors)})
    )


def load(path: Path, network: Any) -> tuple[list[Part], Roster | None, History]:
    path = path / POLICY if (path / POLICY).is_file() else path
    path.open("rb").close()  # for Python's own errors about a missing file or a folder
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            text = metadata[_KEY]
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        found = json.loads(text)
        version = int(found["version"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a file that Policy.save wrote ({error!r})"
        ) from None
    if version > VERSION:
        raise ValueError(f"{path} has version {version} of the policy format. Upgrade vecgpu.")
    if metadata.get("sha256") != _digest(text, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    history = _taken(tensors, _HISTORY)
    if "parts" not in found:
        return [(_model(path, found, network), tensors)], None, history
    parts = [
        (_model(path, part, network), _taken(tensors, f"parts.{at}."))
        for at, part in enumerate(found["parts"])
    ]
    return parts, Roster([(part["side"], part["agents"]) for part in found["parts"]]), history


def _taken(tensors: Weights, prefix: str) -> Weights:
    return {x.removeprefix(prefix): tensors.pop(x) for x in list(tensors) if x.startswith(prefix)}


def _model(path: Path, found: dict[str, Any], network: Any) -> Model:
    if found["has_network"] != (network is not None):
        raise ValueError(
            f"{path} was trained {'with' if found['has_network'] else 'without'} a network of "
            "your own. Give Policy.load the same `network` argument that train had."
        )
    inputs = Inputs(_space(found["observation_space"]), is_raw=found["has_network"])
    shape = tuple(found["hidden"]), found["masks"], found["is_normalized"]
    return Model(inputs, Outputs(_space(found["action_space"])), *shape, network, "side" in found)


def _digest(text: str, tensors: Weights) -> str:
    digest = hashlib.sha256(text.encode())
    for name, values in sorted(tensors.items()):
        digest.update(
            f"{name} {values.dtype.name} {list(values.shape)}".encode() + values.tobytes()
        )
    return digest.hexdigest()


def described(space: Space[Any]) -> list[Any]:
    """A space as JSON: its kind, and the arguments of its constructor."""
    if isinstance(space, spaces.Dict):
        for key in space.spaces:
            if type(key) not in (str, int):
                raise TypeError(f"A saved policy's keys must be strings or ints, and not {key!r}")
        return ["Dict", [[key, described(part)] for key, part in space.spaces.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", list(map(described, space.spaces))]
    if isinstance(space, spaces.Box):
        bounds = (x.flat[0] if len(np.unique(x)) == 1 else x for x in (space.low, space.high))
        return ["Box", *(x.tolist() for x in bounds), list(space.shape), np.dtype(space.dtype).name]
    if isinstance(space, spaces.MultiDiscrete):
        dtype = np.dtype(space.dtype).name
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), dtype]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start), np.dtype(space.dtype).name]
    return ["MultiBinary", list(space.shape or ())]


def _space(description: list[Any]) -> Space[Any]:
    match description:
        case ["Dict", parts]:
            return spaces.Dict([(key, _space(part)) for key, part in parts])
        case ["Tuple", parts]:
            return spaces.Tuple(list(map(_space, parts)))
        case ["Box", low, high, shape, dtype]:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)
        case ["MultiDiscrete", counts, start, dtype]:
            return spaces.MultiDiscrete(counts, dtype, start=start)
        case ["Discrete", count, start, dtype]:
            return spaces.Discrete(count, start=start, dtype=dtype)
    shape = description[1]
    return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
