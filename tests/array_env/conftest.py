from dataclasses import dataclass

from tests.array_env import envs
from tests.conformance.engines import Engine, engine_fixture


@dataclass
class ArrayEngine(Engine):
    """Makes the ArrayEnv twin of a conformance env."""

    def make(self, env, *args, **kwargs):
        return super().make(getattr(envs, env.__name__.removeprefix("Single")), *args, **kwargs)


def row(name, library, device="cpu", **fields):
    return ArrayEngine(name, "array", device, {"library": library}, **fields)


engine = engine_fixture(
    [
        row("numpy", "numpy"),
        row("torch", "torch"),
        row("cupy-stand-in", "cupy", "cuda", is_stand_in=True),
        row("cupy-cuda", "cupy", "cuda"),
        row("torch-cuda", "torch", "cuda"),
    ]
)
