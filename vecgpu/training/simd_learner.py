"""The learner for small networks on the CPU: runtime/learner.h, built for their exact sizes."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from vecgpu.core.batch import AnyArray
from vecgpu.kernel.backend.build import load_library
from vecgpu.training import settings as constants
from vecgpu.training.model import Weights, first_weights, layer_shapes
from vecgpu.training.rollout import Rollout

_HEADERS = Path(__file__).with_name("runtime")
_C_TYPES = {"float32": "float", "int64": "i64", "bool": "bool"}
# Each shard of a minibatch has a gradient of its own, which costs about as much as five rows.
_ROWS_IN_A_SHARD, _MOST_SHARDS = 480, 16


class SimdLearner:
    def __init__(self, rollout: Rollout, rng: np.random.Generator, most_threads: int) -> None:
        self._rollout, self._rng = rollout, rng
        settings, inputs, outputs = rollout.settings, rollout.inputs.width, rollout.outputs
        shards = min(
            max(settings.rows // settings.minibatches // _ROWS_IN_A_SHARD, 1), _MOST_SHARDS
        )
        threads = min(most_threads, 2 * shards)
        # One executor for each, since a thread has a tile to itself.
        self._helpers = [ThreadPoolExecutor(1, "vecgpu-learner") for _ in range(threads - 1)]

        shared = "features masks ended noise samples log_probabilities values advantages targets"
        arrays = {name: getattr(rollout, name) for name in f"{shared} order mean scale".split()}
        own = dict.fromkeys(["weights", "moments", "gradients", "transposed", "tiles", "losses"])
        dtypes = {name: x.dtype.name for name, x in arrays.items()} | dict.fromkeys(own, "float32")
        dtypes |= {"rows": "int64", "adam_steps": "int64"}
        counts = "num_envs rollout_steps epochs minibatches shards tile_size transposed_size count"
        fields = [(name, ctypes.c_void_p, f"{_C_TYPES[x]}*") for name, x in dtypes.items()]
        fields += [(name, ctypes.c_int64, "i64") for name in counts.split()]
        rates = ("learning_rate", "clip_range", "ent_coef", "vf_coef", "max_grad_norm")
        fields += [(name, ctypes.c_float, "float") for name in rates]
        crew = ("offered", "taken", "finished", "wants_help")
        fields += [(name, ctypes.c_int64, "i64") for name in crew]
        self._library = load_library(_source(rollout, fields), ("-ffp-contract=fast",))

        self._lanes = self._library.vg_lanes()
        widths = [self._padded(x) for x in (inputs, *settings.hidden, outputs.width)]
        self._size = self._lay_out()
        sizes = {
            "shards": shards,
            "tile_size": self._library.vg_tile_rows() * sum(widths),
            "transposed_size": sum(map(math.prod, itertools.pairwise(widths))),
        }
        self._arrays = arrays = arrays | {
            "weights": _aligned(self._size),
            "moments": _aligned(2 * self._size),
            "gradients": _aligned(shards * self._size),
            "transposed": _aligned(2 * sizes["transposed_size"]),
            "tiles": _aligned(threads * sizes["tile_size"]),
            "losses": np.zeros((2 * shards, len(constants.LOSSES)), np.float32),
            "rows": np.zeros(settings.rows + 1, np.int64),
            "adam_steps": np.zeros(1, np.int64),
        }
        given = {name: x.ctypes.data if x.size else None for name, x in arrays.items()}
        given |= sizes | vars(settings)
        struct = type("Arguments", (ctypes.Structure,), {"_fields_": [x[:2] for x in fields]})
        self._arguments = struct(*(given.get(name, 0) for name, _, _ in fields))
        self._address = ctypes.byref(self._arguments)

        self.parameters = self.by_name(arrays["weights"])
        for name, values in first_weights(rng, inputs, settings.hidden, outputs.width).items():
            self.parameters[name][...] = values
        self._numbers = np.broadcast_to(np.arange(settings.rows), rollout.order.shape)

    def _padded(self, width: int) -> int:
        return -(-width // self._lanes) * self._lanes

    def _lay_out(self) -> int:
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
        views = {}
        for name, (start, after, before) in self._places.items():
            rows = flat[start : start + (before + 1) * self._padded(after)].reshape(before + 1, -1)
            weight, bias = rows[:-1, :after].T, rows[-1, :after]
            is_layer = name != "log_std"
            views |= {f"{name}.weight": weight, f"{name}.bias": bias} if is_layer else {name: bias}
        return views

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
        self._together(self._library.vg_update)
        return losses.sum(0) / (settings.epochs * settings.minibatches)

    def _together(self, function: Callable[[Any], None]) -> None:
        """Nothing waits for a helper to arrive: the caller takes whichever tasks are left."""
        try:
            self._arguments.wants_help = 1
            for thread, helper in enumerate(self._helpers, 1):
                helper.submit(self._library.vg_help, self._address, thread)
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
        for helper in self._helpers:
            helper.shutdown()


def _aligned(count: int) -> AnyArray:
    """Zeros that start on a cache line."""
    floats = np.zeros(count + 16, np.float32)
    return floats[-floats.ctypes.data % 64 // 4 :][:count]


def _source(rollout: Rollout, fields: list[tuple[str, Any, str]]) -> str:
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
        (_HEADERS / "network.h").read_text(),
        f"#define VG_HIDDEN {''.join(f'{width},' for width in rollout.settings.hidden)}",
        "namespace vg {",
        *(f"constexpr auto {name} = {value};" for name, value in values.items()),
        f"constexpr int kSizes[] = {{{', '.join(map(str, outputs.sizes))}}};",
        f"struct Arguments {{ {' '.join(f'{kind} {name};' for name, _, kind in fields)} }};",
        "}",
        (_HEADERS / "learner.h").read_text(),
    ]
    return "\n".join(lines)
