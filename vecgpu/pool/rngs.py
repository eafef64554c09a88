"""A worker's random streams, which differ between workers and are the same in every run.

The caller's other settings of NumPy and torch go to the workers along with the global streams.
"""

from __future__ import annotations

import hashlib
import importlib.util
import pickle
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import numpy as np

from vecgpu.core.arrays import is_tensor
from vecgpu.introspect.rngs import global_rngs, state_of

# A worker's first copy, and how many times the pool had replaced workers when it started.
Key = tuple[int, int]

# Where the Mersenne Twister's first word is in the state of torch's generator.
_TORCH_WORD = slice(24, 28)


def fingerprint(rng: Any) -> int:
    """It changes with every draw, and with every child that is spawned."""
    state: Any = rng.state if isinstance(rng, np.random.SeedSequence) else state_of(rng)
    state = state.tolist() if is_tensor(state) else state
    return int.from_bytes(hashlib.blake2b(pickle.dumps(state, 4), digest_size=16).digest(), "big")


def reseed(rng: Any, key: Key, entropy: int | None = None) -> None:
    """In place, from the key and from its own state or else `entropy`."""
    seeds = np.random.SeedSequence(fingerprint(rng) if entropy is None else entropy, spawn_key=key)
    number = int(seeds.generate_state(1, np.uint64)[0])
    if isinstance(rng, np.random.Generator):
        rng = rng.bit_generator
    if isinstance(rng, np.random.BitGenerator):
        type(rng).__init__(rng, seeds)  # setting its state would leave what `spawn` gives
    elif isinstance(rng, np.random.SeedSequence):
        # As a seed it is a constant. Only its children are a stream.
        state: Any = {**rng.state, "n_children_spawned": number >> 33}
        np.random.SeedSequence.__init__(rng, **state)
    elif isinstance(rng, np.random.RandomState):
        kind = type(rng._bit_generator)
        rng.set_state({**kind(seeds).state, "has_gauss": 0, "gauss": 0.0})
    elif isinstance(rng, random.Random):
        rng.seed(number)
    else:
        rng.manual_seed(number)


def entropy_for_a_pool() -> dict[str, int]:
    """From each global generator. Their later draws are the same as without this call.

    The next pool must get other numbers unless they are seeded again. So pools are counted in
    the low 31 bits of a Mersenne Twister's first word, which it never reads once it has started.
    """
    rngs = global_rngs()
    entropy = {name: fingerprint(rng) for name, rng in rngs.items()}
    version, (first, *rest), gauss = random.getstate()
    if rest[-1]:  # its position
        random.setstate((version, (_counted(first), *rest), gauss))
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937" and state["state"]["pos"]:
        state["state"]["key"][0] = _counted(state["state"]["key"][0])
        np.random.set_state(state)
    if "torch" in rngs:
        state = rngs["torch"].get_state()
        word = state.numpy()[_TORCH_WORD].view(np.uint32)
        word[0] = _counted(word[0])
        rngs["torch"].set_state(state)
    return entropy


def _counted(word: Any) -> int:
    return int(word) & 1 << 31 | (int(word) + 1) % (1 << 31)


class LibrarySettings(NamedTuple):
    entropy: dict[str, int]
    numpy_errors: dict[str, Any]
    torch_dtype: str | None

    @classmethod
    def now(cls) -> LibrarySettings:
        torch = sys.modules.get("torch")
        # The other ways need a handler, which stays here.
        errors = {kind: way for kind, way in np.geterr().items() if way not in ("call", "log")}
        dtype = str(torch.get_default_dtype()).removeprefix("torch.") if torch else None
        return cls(entropy_for_a_pool(), errors, dtype)

    def enter(self, key: Key) -> None:
        """In a worker."""
        np.seterr(**self.numpy_errors)
        for library in ("random", "numpy"):
            reseed(global_rngs()[library], key, self.entropy[library])

        def set_up_torch() -> None:
            torch = sys.modules["torch"]
            torch.set_default_dtype(getattr(torch, str(self.torch_dtype)))
            seeds = np.random.SeedSequence(self.entropy["torch"], spawn_key=key)
            torch.manual_seed(int(seeds.generate_state(1, np.uint64)[0]))  # for every device

        if self.torch_dtype and "torch" in sys.modules:
            set_up_torch()
        elif self.torch_dtype:
            sys.meta_path.insert(0, _AfterImport("torch", set_up_torch))


class _AfterImport:
    """Importing torch takes seconds, so a worker does it only if its env does."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action
        self._is_finding = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                self._action()

            spec.loader.exec_module = execute_and_act
        return spec  # type: ignore[no-any-return]
