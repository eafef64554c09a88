"""`train`: checks its arguments, and puts together the envs, a learner and a run."""

from __future__ import annotations

import json
import os
import secrets
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from vecgpu.api.options import keywords_for_env
from vecgpu.core.arrays import Placement, require, resolve_placement
from vecgpu.core.machine import usable_cores
from vecgpu.errors import FallbackWarning
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.kernel.backend.build import NoCompiler
from vecgpu.training import run_folder
from vecgpu.training.agents.ppo import AgentPPO
from vecgpu.training.envs import check_one_agent, factory_for, make_envs, seeded_globally
from vecgpu.training.model import Model
from vecgpu.training.policy import Policy
from vecgpu.training.ppo import PPO, Learner
from vecgpu.training.ranks import Ranks, TorchRanks, is_under_torchrun
from vecgpu.training.rollout import Rollout
from vecgpu.training.run import Run
from vecgpu.training.settings import Hyperparameters, Limits, checked_number, checked_seed
from vecgpu.training.simd_learner import SimdLearner
from vecgpu.training.target import Target
from vecgpu.vector.vec_env import VecEnv

# Past these, torch's matrix products are about as fast, and use more cores.
_WIDEST_HIDDEN, _WIDEST_END = 128, 4096
_NEEDS_TORCH = (
    "CUDA, torchrun, images, your own network and wide layers need the torch learner. Install "
    'vecgpu\'s "torch" extra'
)


def train(
    id: Any,
    steps: float | None = None,
    *,
    target: float | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    num_envs: int = 64,
    rollout_steps: int = 16,
    epochs: int = 4,
    minibatches: int = 4,
    hidden: Sequence[int] = (64, 64),
    learning_rate: float = 1e-3,
    final_learning_rate: float | None = None,
    gamma: float | None = None,
    gae_lambda: float = 0.9,
    clip_range: float = 0.2,
    ent_coef: float | None = None,
    vf_coef: float = 0.5,
    max_grad_norm: float = 0.5,
    normalize_observations: bool = True,
    normalize_rewards: bool = True,
    groups: str | Sequence[Sequence[Any]] | None = None,
    opponent: Any = None,
    network: Any = None,
    learner: str | None = None,
    device: Any = None,
    cuda_graphs: bool = True,
    callback: Callable[[Any], Any] | None = None,
    progress: bool = True,
    run_dir: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30,
    **keywords: Any,
) -> Policy:
    """Train a policy with PPO. Ctrl-C returns the policy so far, and an error has it as `.policy`.

    Args:
        id: Whatever `make_vec` or `make_parallel_vec` takes.
        steps, target, seconds: Training ends at the first of these. `target` is a mean return.
            With none, it ends at the spec's reward threshold, or after a million steps.
        seed: The same seed gives the same weights.
        num_envs, rollout_steps: An update learns from this many steps of this many copies.
        epochs, minibatches: It goes through them so many times, in so many parts.
        hidden: The widths of the tanh layers, which the actor and the critic each have.
        learning_rate, final_learning_rate: After 100 updates the first falls towards the second,
            which by default is a tenth of it, or all of it in a game of turns.
        gamma, gae_lambda, clip_range, ent_coef, vf_coef, max_grad_norm: As in SB3.
            `gamma` is 0.99, or 0.95 for many agents. `ent_coef` is 0.003, or 0.3 for turns.
        normalize_observations, normalize_rewards: By running statistics.
        groups: Which of many agents share a network: "shared", "separate", or lists of their
            names. By default, those with the same spaces whose names differ only in a number.
        opponent: A `Policy`, a saved one's path or "random", which is held fixed while the learner
            takes each side in turn; or a dict of those by agent or side.
        network: A torch module from observations to features, which comes before those layers.
        learner: "simd" or "torch". By default, "simd" takes small networks on the CPU.
        device: "cpu", "cuda", "cuda:1" or "auto", for the envs and the learner.
        cuda_graphs: Turn this off for a `network` that cannot be captured.
        callback: Called after each update, with its figures, `envs` and `policy`. False stops.
        progress: Whether to show a progress bar.
        run_dir: A folder for logs, a curve, the policy and a checkpoint. A run in it is resumed.
        checkpoint_seconds: The time between two checkpoints.
        **keywords: For `make_vec` and the env, such as `wrappers`, `num_workers` and `env_kwargs`.
    """
    given = {name: x for name, x in locals().items() if name not in ("id", "keywords")}
    defaults = train.__kwdefaults__ or {}
    factory = factory_for(id, keywords, {k for k, x in given.items() if x is not defaults.get(k)})
    if isinstance(id, list | tuple) and num_envs in (1, defaults["num_envs"]):
        given["num_envs"] = len(id)
    settings = Hyperparameters.of(given)
    limits = Limits.of(steps, target, seconds, getattr(factory.spec, "reward_threshold", None))
    seed, interval = checked_seed(seed), checked_number("checkpoint_seconds", checkpoint_seconds, 0)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument, not {callback!r}")
    placement = _placement(device, learner, network)

    with ExitStack() as stack:
        if placement.is_on_gpu:
            stack.enter_context(placement.current())
            cudnn = require("torch", _NEEDS_TORCH).backends.cudnn
            stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
            cudnn.deterministic = True  # or a seed would not repeat a run on images
        ranks = TorchRanks(placement.is_on_gpu) if is_under_torchrun() else Ranks()
        path = None if run_dir is None else Path(run_dir)
        saved = ranks.of_first(
            run_folder.read_checkpoint(path) if path and not ranks.rank else None
        )
        if seed is None:
            seed = saved["identity"]["seed"] if saved else ranks.of_first(secrets.randbits(62))
        rng = np.random.default_rng([seed, ranks.rank])
        stack.enter_context(seeded_globally(rng))

        where = {"device": placement.device} if placement.output == "torch" else {}
        envs = make_envs(id, factory, settings.num_envs, keywords | where)
        stack.callback(envs.close)
        first = envs.reset(seed=int(rng.integers(2**31 - settings.num_envs)))
        xp = require("torch", _NEEDS_TORCH) if where else np
        threads = int(keywords.get("num_workers") or usable_cores())

        def learner_for(rollout: Rollout) -> Learner:
            return stack.enter_context(closing(_learner(learner, rollout, rng, ranks, threads)))

        if isinstance(envs, VecEnv):
            check_one_agent(groups=groups, opponent=opponent)
            model = Model.of(
                envs.single_observation_space, envs.single_action_space, settings, network, first[1]
            )
            rollout = Rollout(xp, placement.device, settings, model)
            ppo = PPO(envs, settings, [rollout], [learner_for(rollout)], ranks)
        else:
            settings = Hyperparameters.of(given, has_agents=True, takes_turns=envs.takes_turns)
            ppo = AgentPPO(
                envs, first, settings, xp, network, groups, opponent, learner_for, rng, ranks
            )
        ppo.take_reset(first)
        if placement.is_on_gpu and cuda_graphs:
            # A callback may change the env in ways that a graph cannot follow.
            is_cuda_kernel = envs.vectorization_mode == "kernel" and envs._engine.is_on_device
            with_envs = is_cuda_kernel and callback is None and isinstance(envs, VecEnv)
            _use_graphs(ppo, stack, with_envs)

        identity = _identity(factory, keywords, ppo) if path else {}
        identity |= {"seed": seed, "number of processes": ranks.count}
        run = Run(ppo, ranks, limits, Target(limits.target), callback, path, interval, identity)
        if path and saved:
            run_folder.check_same_run(path, saved["identity"], identity)
            run.resume(saved)
        return run.to_its_end(progress)


def _placement(device: Any, learner: str | None, network: Any) -> Placement:
    """Tensors, where it is known that the learner is torch's before the spaces are."""
    if learner not in (None, "simd", "torch"):
        raise ValueError(f'learner must be "simd", "torch" or None, not {learner!r}')
    if network is not None and not isinstance(network, require("torch", _NEEDS_TORCH).nn.Module):
        raise TypeError(f"network must be an instance of torch.nn.Module, not {network!r}")
    is_on_cpu = str(device) in ("None", "cpu") or (device == "auto" and not find_spec("torch"))
    placement = Placement() if is_on_cpu else resolve_placement(device, "torch")
    if is_under_torchrun() and placement.is_on_gpu and ":" not in str(device):
        placement = resolve_placement(f"cuda:{os.environ['LOCAL_RANK']}", "torch")
    if placement.is_on_gpu or learner == "torch" or network is not None or is_under_torchrun():
        require("torch", _NEEDS_TORCH)
        return Placement("torch", placement.gpu)
    return Placement()


def _learner(
    name: str | None, rollout: Rollout, rng: np.random.Generator, ranks: Ranks, threads: int
) -> Learner:
    model = rollout.model
    is_possible = rollout.xp is np and not model.inputs.raw
    is_small = max(model.hidden, default=0) <= _WIDEST_HIDDEN
    is_small &= max(model.inputs.width, model.outputs.width) <= _WIDEST_END
    if name == "simd" and not is_possible:
        raise ValueError(f'Leave out learner="simd". {_NEEDS_TORCH}, if you have not.')
    if is_possible and (name == "simd" or is_small or not find_spec("torch")):
        try:
            return SimdLearner(rollout, rng, threads)
        except NoCompiler as error:
            advice = 'Install g++ or clang++, or vecgpu\'s "compiler" extra'
            if name == "simd" or not find_spec("torch"):
                other = 'leave out learner="simd"' if find_spec("torch") else 'its "torch" extra'
                message = f"train needs a C++ compiler or torch. {advice}, or {other}."
                raise NoCompiler(message) from error
            message = f"Training in torch, which is slower, for lack of a C++ compiler. {advice}."
            warnings.warn(message, FallbackWarning, stacklevel=4)
    require("torch", _NEEDS_TORCH)
    from vecgpu.training.torch_learner import TorchLearner

    return TorchLearner(rollout, rng, ranks)


def _use_graphs(ppo: PPO, stack: ExitStack, with_envs: bool) -> None:
    from vecgpu.training.graphs import Replayed

    for rollout in ppo.rollouts:
        rollout.is_captured = True
    ppo.learn = stack.enter_context(closing(Replayed(ppo.learn)))
    if with_envs:
        ppo.collect = stack.enter_context(closing(Replayed(ppo.collect)))


def _identity(factory: EnvFactory, keywords: dict[str, Any], ppo: PPO) -> dict[str, Any]:
    creator = factory.spec or factory.creators[0]
    # NaN comes back as a string, which equals itself.
    arguments = json.dumps(keywords_for_env(keywords), skipkeys=True, default=_comparable)
    return {
        "env": getattr(creator, "id", None) or getattr(creator, "__qualname__", None),
        **{f"`{name}`": x for name, x in json.loads(arguments, parse_constant=str).items()},
        "learner": ", ".join(
            "simd" if isinstance(x, SimdLearner) else "torch" for x in ppo.learners
        ),
        **ppo.identity(),
    }


def _comparable(argument: Any) -> Any:
    """Objects other than NumPy's may differ from one process to the next, and so are left out."""
    if isinstance(argument, np.ndarray) and not argument.dtype.hasobject:
        return f"an array with the checksum {zlib.crc32(argument.tobytes())}"
    return argument.item() if isinstance(argument, np.generic) else None
