"""The caller's settings of whole libraries, with a stream for each of their global generators."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import numpy as np

from vecgpu.pool.rngs import Key, entropy_for_a_pool, global_rngs, reseed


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
