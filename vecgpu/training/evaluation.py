"""`evaluate`: a policy's returns over whole episodes, and a video of one."""

from __future__ import annotations

import itertools
import os
import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Mask, leaves_of
from vecgpu.core.limits import checked_count
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.training import masks
from vecgpu.training.envs import factory_for, make_envs, seeded_globally
from vecgpu.training.policy import Policy
from vecgpu.training.policy_file import described
from vecgpu.training.settings import checked_seed
from vecgpu.training.spaces import Outputs
from vecgpu.vector.vec_env import VecEnv

_MOST_COPIES, _LONGEST_EPISODE, _MOST_FRAMES = 100, 100_000, 3000
# ffmpeg's codec, pixel format and filter. H.264 needs even sides.
_VIDEOS = {
    ".mp4": ("libx264", "yuv420p", "pad=ceil(iw/2)*2:ceil(ih/2)*2"),
    ".gif": ("gif", "pal8", "split[a][b];[a]palettegen[palette];[b][palette]paletteuse"),
}


class Evaluation(NamedTuple):
    """One of each for every episode."""

    returns: AnyArray
    lengths: AnyArray

    def __str__(self) -> str:
        return (
            f"Mean return {self.returns.mean():.4g} ± {self.returns.std():.3g}, and mean length "
            f"{self.lengths.mean():.4g}, over {len(self.returns):,} episodes"
        )


class NoPictures(ValueError):
    """The env does not draw itself."""


def evaluate(
    policy: Policy | str | os.PathLike[str],
    id: Any,
    episodes: int = 100,
    *,
    seed: int | None = None,
    deterministic: bool = True,
    video: str | os.PathLike[str] | None = None,
    num_envs: int | None = None,
    **keywords: Any,
) -> Evaluation:
    """Play whole episodes with a policy, or with a saved one. Episode i is seeded `seed + i`.

    Args:
        deterministic: If false, actions are drawn as they were in training.
        video: An .mp4 or .gif file for the first episode.
        num_envs: How many episodes are played at once.
        **keywords: For `make_vec` and the env, as in `train`.
    """
    policy = policy if isinstance(policy, Policy) else Policy.load(policy)
    episodes, seed = checked_count("episodes", episodes), checked_seed(seed)
    seed = secrets.randbits(30) if seed is None else seed
    factory = factory_for(id, keywords, set())
    if video is not None:
        film(policy, id, Path(video), seed, deterministic, keywords)
    if num_envs is None:
        num_envs = len(id) if isinstance(id, list | tuple) else min(episodes, _MOST_COPIES)
    rng, totals = np.random.default_rng(seed), []
    with (
        seeded_globally(rng),
        make_envs(id, factory, num_envs, keywords | {"output": "numpy"}) as envs,
    ):
        for first in range(0, episodes, envs.num_envs):
            totals.append(np.zeros((2, envs.num_envs)))
            for rewards, is_playing in _play(policy, envs, seed + first, deterministic, rng):
                totals[-1] += np.where(is_playing, rewards, 0), is_playing
    returns, lengths = np.concatenate(totals, 1)[:, :episodes]
    return Evaluation(returns, lengths.astype(np.int64))


def _play(
    policy: Policy, envs: VecEnv, seed: int, deterministic: bool, rng: np.random.Generator
) -> Iterator[tuple[AnyArray, Mask]]:
    """One episode in each copy: after the reset and each step, the rewards and whose they are."""
    _check_spaces(policy, envs)
    observations, infos = envs.reset(seed=seed)
    outputs, count = Outputs(envs.single_action_space), envs.num_envs
    source = masks.source_of(envs.single_observation_space, outputs, infos)
    is_playing, ended = np.ones(count, bool), np.zeros(count, bool)
    yield np.zeros(count), ended
    for _ in range(_LONGEST_EPISODE):
        flags = masks.of_step(np, source, outputs, observations, infos, ended) if source else None
        actions = policy(observations, flags, rng=None if deterministic else rng)
        observations, rewards, terminated, truncated, infos = envs.step(actions)
        yield rewards, is_playing
        ended = terminated | truncated
        if not (is_playing := is_playing & ~ended).any():
            return
    raise ValueError(
        f"An episode has not ended after {_LONGEST_EPISODE:,} steps. Pass max_episode_steps."
    )


def _check_spaces(policy: Policy, envs: VecEnv) -> None:
    def essence(space: Space[Any]) -> dict[Any, Any]:
        """A network does not depend on the bounds or the dtype of what it sees."""
        return {
            leaf.path: (leaf.shape, np.asarray(leaf.discrete_bounds()).tolist())
            for leaf in leaves_of(space)
        }

    for name, ours, theirs, essential in (
        ("observation", policy.observation_space, envs.single_observation_space, essence),
        ("action", policy.action_space, envs.single_action_space, described),
    ):
        if essential(ours) != essential(theirs):
            raise ValueError(
                f"The policy was made for the {name} space {ours}, and this env has {theirs}. "
                "Give the env, the arguments and the wrappers that it was trained with."
            )


def film(
    policy: Policy, id: Any, path: Path, seed: int, deterministic: bool, keywords: dict[str, Any]
) -> None:
    import imageio_ffmpeg

    if path.suffix not in _VIDEOS:
        raise ValueError(f"video must name an .mp4 or a .gif file, not {path}")
    id = id[0] if isinstance(id, list | tuple) else id
    factory, rng = factory_for(id, keywords, set()), np.random.default_rng(seed)
    with seeded_globally(rng), make_envs(id, factory, 1, _drawing(factory, keywords)) as envs:
        if "rgb_array" in envs.metadata.get("render_modes", ()):
            # For factories and old-style envs, which take no such argument.
            envs.envs[0].unwrapped.render_mode = "rgb_array"
        steps = itertools.islice(_play(policy, envs, seed, deterministic, rng), _MOST_FRAMES)
        frames = (_frame(envs) for _ in steps)
        first, (codec, pixels, effect) = next(frames), _VIDEOS[path.suffix]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # ffmpeg would not say that it cannot write there
        writer = imageio_ffmpeg.write_frames(
            f"file:{path.absolute()}",
            first.shape[1::-1],
            fps=envs.metadata.get("render_fps") or 30,
            codec=codec,
            pix_fmt_out=pixels,
            macro_block_size=1,
            output_params=["-vf", effect],
            ffmpeg_log_level="error",
        )
        with closing(writer):
            writer.send(None)
            for frame in itertools.chain([first], frames):
                if frame.shape != first.shape:
                    raise NoPictures("A video needs the env's `render` to keep to one size")
                writer.send(frame)


def _drawing(factory: EnvFactory, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords for one copy that runs as Python and gives pictures."""
    if factory.is_array_env or not factory.creators:
        raise NoPictures("A video needs an env with a `render` of its own, and this one is batched")
    for_env = dict(keywords.get("env_kwargs") or {})
    modes = getattr(factory.creators[0], "metadata", {}).get("render_modes")
    if modes and "rgb_array" not in modes:
        raise NoPictures('A video needs "rgb_array" among the env\'s render_modes')
    if "render_mode" in factory.parameter_names() or (modes and factory.spec):
        for_env["render_mode"] = "rgb_array"
    kept = {name: x for name, x in keywords.items() if name not in ("device", *for_env)}
    return kept | {"vectorization_mode": "sync", "env_kwargs": for_env}


def _frame(envs: VecEnv) -> AnyArray:
    try:
        picture = envs.render()[0]
    except NotImplementedError:
        picture = None
    frame = to_numpy(picture)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise NoPictures("A video needs the env's `render` to return an RGB array of uint8")
    return np.ascontiguousarray(frame[..., :3])
