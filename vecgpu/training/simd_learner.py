"""The learner for small networks on the CPU: runtime/learner.h, built for their exact sizes."""

from __future__ import annotations

import ctypes
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np

from vecgpu.core.batch import AnyArray
from vecgpu.kernel.backend.build import header, load_library
from vecgpu.training import settings as constants
from vecgpu.training.model import Weights, first_weights, layer_shapes
from vecgpu.training.rollout import Rollout

_HEADERS = Path(__file__).with_name("runtime")
# Each shard of a minibatch has a gradient of its own to clear and add up, so shards are large.
_ROWS_IN_A_SHARD, _MOST_SHARDS = 480, 16
_LONGEST_REST = 128

# The fields of C++'s `Arguments`, by type: the rollout's, the settings', and the learner's own.
_FIELDS = [
    ("float*", "features noise log_probabilities values advantages targets mean scale"),
    ("Sample*", "samples"),
    ("bool*", "masks truncated idle unused"),
    ("i64*", "order"),
    ("i64", "num_envs rollout_steps epochs minibatches has_agents"),
    ("float", "learning_rate clip_range ent_coef vf_coef max_grad_norm"),
    ("float*", "weights moments gradients transposed tiles losses"),
    ("i64*", "rows adam_steps"),
    ("i64", "shards tile_size transposed_size count offered taken finished wants_help"),
]
_TYPES = {name: kind for kind, names in _FIELDS for name in names.split()}
_NUMBERS: dict[str, Any] = {"i64": ctypes.c_int64, "float": ctypes.c_float}


class _Arguments(ctypes.Structure):
    _fields_ = [(name, _NUMBERS.get(kind, ctypes.c_void_p)) for name, kind in _TYPES.items()]


class SimdLearner:
    def __init__(self, rollout: Rollout, rng: np.random.Generator, most_threads: int) -> None:
        self._rollout, self._rng = rollout, rng
        settings, inputs, outputs = rollout.settings, rollout.inputs.width, rollout.outputs.width
        self._library = load_library(_source(rollout), ("-ffp-contract=fast",))
        self._lanes: int = self._library.vg_lanes()
        shards = settings.rows // settings.minibatches // _ROWS_IN_A_SHARD
        shards = min(max(shards, 1), _MOST_SHARDS)
        threads = min(most_threads, 2 * shards)

        size, widths = self._lay_out(), [*map(self._padded, (inputs, *settings.hidden, outputs))]
        tile = self._library.vg_tile_rows() * sum(widths)
        transposed = sum(map(math.prod, itertools.pairwise(widths)))
        self._arrays = {
            "weights": _aligned(size),
            "moments": _aligned(2 * size),
            "gradients": _aligned(shards * size),
            "transposed": _aligned(2 * transposed),
            "tiles": _aligned(threads * tile),
            "losses": np.zeros((2 * shards, len(constants.LOSSES)), np.float32),
            "rows": np.zeros(settings.rows + 1, np.int64),
            "adam_steps": np.zeros(1, np.int64),
        }
        self._arguments = _Arguments(shards=shards, tile_size=tile, transposed_size=transposed)
        self._arguments.has_agents = rollout.has_agents
        for name, value in (vars(rollout) | vars(settings) | self._arrays).items():
            if name in _TYPES and np.size(value):  # with no masks, their pointer stays null
                setattr(self._arguments, name, value.ctypes.data if np.ndim(value) else value)
        self._address = ctypes.byref(self._arguments)

        self.parameters = self.by_name(self._arrays["weights"])
        for name, values in first_weights(rng, inputs, settings.hidden, outputs).items():
            self.parameters[name][...] = values
        self._numbers = np.broadcast_to(np.arange(settings.rows), rollout.order.shape)

        self._updates_alone, self._seconds_alone, self._rest = 1, 0.0, 0
        # Ctrl-C can leave an executor's lock held, but not this queue's.
        self._calls: SimpleQueue[bool] = SimpleQueue()
        self._helpers = [
            Thread(target=self._help, args=[x], daemon=True) for x in range(1, threads)
        ]
        for helper in self._helpers:
            helper.start()

    def _help(self, thread: int) -> None:
        while self._calls.get():
            self._library.vg_help(self._address, thread)

    def _padded(self, width: int) -> int:
        return -(-width // self._lanes) * self._lanes

    def _lay_out(self) -> int:
        """Place the parameters in one array, as network.h does, and return its size."""
        rollout, hidden = self._rollout, self._rollout.settings.hidden
        inputs, outputs = rollout.inputs.width, rollout.outputs
        shapes = layer_shapes("actor", [inputs, *hidden, outputs.width])
        shapes |= {"log_std": (outputs.width, 0)} if outputs.is_gaussian else {}
        shapes |= layer_shapes("critic", [inputs, *hidden, 1])
        self._places, end = {}, 0
        for name, (after, before) in shapes.items():
            self._places[name] = end, after, before
            end += (before + 1) * self._padded(after)
        return end

    def by_name(self, flat: AnyArray) -> Weights:
        """Views of an array that is laid out as the parameters are, in torch's shapes."""
        views: Weights = {}
        for name, (start, after, before) in self._places.items():
            rows = flat[start : start + (before + 1) * self._padded(after)].reshape(before + 1, -1)
            weight, bias = rows[:-1, :after].T, rows[-1, :after]
            is_layer = name != "log_std"
            views |= {f"{name}.weight": weight, f"{name}.bias": bias} if is_layer else {name: bias}
        return views

    def set_learning_rate(self, rate: float) -> None:
        self._arguments.learning_rate = rate

    def shuffle(self) -> None:
        rollout, noise = self._rollout, self._rollout.noise
        if rollout.outputs.is_gaussian:
            self._rng.standard_normal(dtype=np.float32, out=noise)
        else:  # the greatest sum of a logit and Gumbel noise is a draw from the softmax
            self._rng.standard_exponential(dtype=np.float32, out=noise)
            noise[...] = -np.log(noise + 1e-30)
        self._rng.permuted(self._numbers, axis=1, out=rollout.order)

    def act(self, step: int) -> None:
        self._library.vg_act(self._address, step)

    def estimate_values(self) -> None:
        self._together(self._library.vg_values)

    def update(self) -> AnyArray:
        losses, settings = self._arrays["losses"], self._rollout.settings
        losses[...] = 0
        started = time.perf_counter()
        self._together(self._library.vg_update)
        self._pace(time.perf_counter() - started)
        return losses.sum(0) / (settings.epochs * settings.minibatches)

    def _pace(self, seconds: float) -> None:
        """Where other work has the cores, helpers are a loss. Then they rest, for ever longer."""
        if self._updates_alone:
            self._updates_alone, self._seconds_alone = self._updates_alone - 1, seconds
        elif seconds > self._seconds_alone:
            self._updates_alone = self._rest = min(2 * self._rest + 4, _LONGEST_REST)
        else:
            self._rest = max(self._rest - 1, 0)

    def _together(self, function: Callable[[Any], None]) -> None:
        """Nothing waits for a helper to arrive: the caller takes whichever tasks are left."""
        try:
            self._arguments.wants_help = 1
            for _ in () if self._updates_alone else self._helpers:
                self._calls.put(True)
            function(self._address)
        finally:
            self._arguments.wants_help = 0

    def weights(self) -> Weights:
        rollout = self._rollout
        live = {"mean": rollout.mean, "scale": rollout.scale} | self.parameters
        return {name: x.copy("K") for name, x in live.items() if not name.startswith("critic.")}

    def _state(self) -> list[Weights]:
        moments = map(self.by_name, self._arrays["moments"].reshape(2, -1))
        return [self.parameters, *moments, {"adam_steps": self._arrays["adam_steps"]}]

    def state_dict(self) -> dict[str, Any]:
        return {"arrays": self._state(), "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip(self._state(), state["arrays"], strict=True):
            for name, array in own.items():
                array[...] = saved[name]
        self._rng.bit_generator.state = state["rng"]

    def close(self) -> None:
        for _ in self._helpers:
            self._calls.put(False)
        for helper in self._helpers:
            helper.join()


def _aligned(count: int) -> AnyArray:
    """Zeros that start on a cache line."""
    floats = np.zeros(count + 16, np.float32)
    return floats[-floats.ctypes.data % 64 // 4 :][:count]


def _source(rollout: Rollout) -> str:
    outputs = rollout.outputs
    values = {
        "kInputs": rollout.inputs.width,
        "kOutputs": outputs.width,
        "kIsGaussian": int(outputs.is_gaussian),
        "kBeta1": constants.ADAM_BETAS[0],
        "kBeta2": constants.ADAM_BETAS[1],
        "kAdamEpsilon": constants.ADAM_EPSILON,
        "kMostDeviations": f"{rollout.model.input_limit}f",
        "kMostLogRatio": f"{constants.MOST_LOG_RATIO}f",
        "kUnitGaussianEntropy": f"{math.log(2 * math.pi * math.e) / 2}f",
    }
    lines = [
        header("system.h"),
        (_HEADERS / "network.h").read_text(),
        f"#define VG_HIDDEN {''.join(f'{width},' for width in rollout.settings.hidden)}",
        "namespace vg {",
        *(f"constexpr auto {name} = {value};" for name, value in values.items()),
        f"constexpr int kSizes[] = {{{', '.join(map(str, outputs.sizes))}}};",
        f"using Sample = {'float' if outputs.is_gaussian else 'i64'};",
        f"struct Arguments {{ {' '.join(f'{kind} {name};' for name, kind in _TYPES.items())} }};",
        "}",
        (_HEADERS / "learner.h").read_text(),
    ]
    return "\n".join(lines)
