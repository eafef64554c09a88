"""`evaluate`: a policy's returns over whole episodes, and a video of one."""

from __future__ import annotations

import itertools
import os
import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Mask
from vecgpu.core.limits import checked_count
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.training import masks
from vecgpu.training.agents.seats import Cast, Strategy, strategy_of
from vecgpu.training.agents.sides import sides_of
from vecgpu.training.envs import check_one_agent, factory_for, make_envs, seeded_globally
from vecgpu.training.policy import Policy, TeamPolicy
from vecgpu.training.settings import checked_seed
from vecgpu.training.spaces import Outputs
from vecgpu.vector.vec_env import BaseVecEnv, VecEnv

if TYPE_CHECKING:
    from vecgpu.agents.parallel_vec_env import ParallelVecEnv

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


class AgentEvaluation(NamedTuple):
    """With many agents. `played` says, by agent, in which episodes the policy had that agent."""

    returns: dict[Any, AnyArray]
    lengths: AnyArray
    played: dict[Any, Mask]

    @property
    def outcomes(self) -> AnyArray:
        """1, 0 or -1 for each episode, by the policy's mean return against the opponent's."""
        returns, played = (np.stack(list(x.values())) for x in (self.returns, self.played))
        if played.all():
            raise ValueError("The policy played every agent. For outcomes, give an `opponent`.")
        ours, theirs = (returns.mean(0, where=x) for x in (played, ~played))
        return np.where(np.isclose(ours, theirs, 1e-12, 0), 0, np.where(ours > theirs, 1, -1))

    @property
    def wins(self) -> float:
        """As a share of the episodes, like `draws` and `losses`."""
        return float(np.mean(self.outcomes > 0))

    @property
    def draws(self) -> float:
        return float(np.mean(self.outcomes == 0))

    @property
    def losses(self) -> float:
        return float(np.mean(self.outcomes < 0))

    def __str__(self) -> str:
        by_side: dict[str, list[float]] = {}
        for agent, side in sides_of(list(self.returns)).items():
            by_side.setdefault(side, []).extend(self.returns[agent][self.played[agent]])
        means = ", ".join(f"{np.mean(x):.4g} as {side}" for side, x in by_side.items() if x)
        text = (
            f"Mean return {means}, and mean length {self.lengths.mean():.4g}, over "
            f"{len(self.lengths):,} episodes"
        )
        if all(x.all() for x in self.played.values()):
            return text
        return f"{text}\nWins {self.wins:.1%}, draws {self.draws:.1%}, losses {self.losses:.1%}"


class NoPictures(ValueError):
    """The env does not draw itself."""


def evaluate(
    policy: Policy | str | os.PathLike[str],
    id: Any,
    episodes: int = 100,
    *,
    opponent: Any = None,
    seed: int | None = None,
    deterministic: bool = True,
    video: str | os.PathLike[str] | None = None,
    num_envs: int | None = None,
    **keywords: Any,
) -> Any:
    """Play whole episodes with a policy, a saved one or "random". Episode i is seeded `seed + i`.

    The result has `returns` and `lengths`. With many agents, `returns` is a dict by agent, and
    against an opponent there are `wins`, `draws` and `losses` too.

    Args:
        opponent: As in `train`. Unless it is a dict, the policy takes each side in turn.
        deterministic: If false, actions are drawn as they were in training.
        video: An .mp4 or .gif file for the first episode.
        num_envs: How many episodes are played at once.
        **keywords: For `make_vec` and the env, as in `train`.
    """
    match = Match(strategy_of(policy, "policy"), opponent, deterministic)
    episodes, seed = checked_count("episodes", episodes), checked_seed(seed)
    seed = secrets.randbits(30) if seed is None else seed
    factory = factory_for(id, keywords, set() if opponent is None else {"opponent"})
    if video is not None:
        film(match, id, Path(video), seed, keywords)
    if num_envs is None:
        num_envs = len(id) if isinstance(id, list | tuple) else min(episodes, _MOST_COPIES)
    rng, totals = np.random.default_rng(seed), []
    with (
        seeded_globally(rng),
        make_envs(id, factory, num_envs, keywords | {"output": "numpy"}) as envs,
    ):
        cast, firsts = match.cast(envs), range(0, episodes, envs.num_envs)
        for first in firsts:
            totals.append(np.zeros((1 + (len(cast.sides) if cast else 1), envs.num_envs)))
            for rewards, is_playing in match.play(envs, cast, seed, first, rng):
                totals[-1] += np.where(is_playing, [is_playing, *rewards], 0)
    lengths, *returns = np.concatenate(totals, 1)[:, :episodes]
    if cast is None:
        return Evaluation(returns[0], lengths.astype(np.int64))
    plays = list(map(cast.plays, firsts))
    played = {x: np.concatenate([own[x] for own in plays])[:episodes] for x in cast.sides}
    by_agent = dict(zip(cast.sides, returns, strict=True))
    return AgentEvaluation(by_agent, lengths.astype(np.int64), played)


class Match(NamedTuple):
    policy: Strategy
    opponent: Any
    deterministic: bool

    def cast(self, envs: VecEnv | ParallelVecEnv) -> Cast | None:
        if not isinstance(envs, VecEnv):
            return Cast(envs, self.opponent, self.policy)
        check_one_agent(opponent=self.opponent)
        if isinstance(self.policy, TeamPolicy):
            raise ValueError(
                "The policy is for many agents, and this env has one. Give policy[agent]."
            )
        if self.policy:
            self.policy._check_spaces(envs.single_observation_space, envs.single_action_space)
        return None

    def play(
        self, envs: Any, cast: Cast | None, seed: int, first: int, rng: np.random.Generator
    ) -> Iterator[tuple[list[AnyArray], Mask]]:
        """An episode in each copy, numbered from `first`.

        After the reset and each step, it gives each agent's rewards, and the copies that count.
        """
        results = envs.reset(seed=seed + first)
        steps = (
            self._many(envs, cast, first, rng, *results) if cast else self._one(envs, rng, *results)
        )
        is_playing = np.ones(envs.num_envs, bool)
        yield [np.zeros(envs.num_envs)] * (len(cast.sides) if cast else 1), ~is_playing
        for rewards, ended in itertools.islice(steps, _LONGEST_EPISODE):
            yield rewards, is_playing
            if not (is_playing := is_playing & ~ended).any():
                return
        raise ValueError(
            f"An episode has not ended after {_LONGEST_EPISODE:,} steps. Pass max_episode_steps."
        )

    def _one(
        self, envs: VecEnv, rng: np.random.Generator, observations: Any, infos: Any
    ) -> Iterator[tuple[list[AnyArray], Mask]]:
        outputs, ended = Outputs(envs.single_action_space), np.zeros(envs.num_envs, bool)
        source = masks.source_of(envs.single_observation_space, outputs, infos)
        while True:
            flags = (
                masks.of_step(np, source, outputs, observations, infos, ended) if source else None
            )
            if self.policy:
                actions = self.policy(observations, flags, rng=None if self.deterministic else rng)
            else:
                actions = outputs.at_random(rng, envs.num_envs, flags)
            observations, rewards, terminated, truncated, infos = envs.step(actions)
            yield [rewards], (ended := terminated | truncated)

    def _many(
        self,
        envs: ParallelVecEnv,
        cast: Cast,
        first: int,
        rng: np.random.Generator,
        observations: Any,
        infos: Any,
    ) -> Iterator[tuple[list[AnyArray], Mask]]:
        plays, draws = cast.plays(first), not self.deterministic
        players = cast.players(dict.fromkeys(cast.own, self.policy), plays, np, draws)
        players += cast.opposing(plays, np, draws)
        while True:
            actions: dict[Any, AnyArray] = {}
            for player in players:
                player.choose(observations, infos, envs.alive, rng)
                player.add_to(actions, "cpu")
            observations, rewards, _, _, infos = envs.step(actions)
            yield list(rewards.values()), ~np.any(list(envs.alive.values()), 0)


def film(match: Match, id: Any, path: Path, seed: int, keywords: dict[str, Any]) -> None:
    import imageio_ffmpeg

    if path.suffix not in _VIDEOS:
        raise ValueError(f"video must name an .mp4 or a .gif file, not {path}")
    id = id[0] if isinstance(id, list | tuple) else id
    factory, rng = factory_for(id, keywords, set()), np.random.default_rng(seed)
    with seeded_globally(rng), make_envs(id, factory, 1, _drawing(factory, keywords)) as envs:
        if "rgb_array" in envs.metadata.get("render_modes", ()):
            # For factories and old-style envs, which take no such argument.
            envs.envs[0].unwrapped.render_mode = "rgb_array"
        steps = itertools.islice(match.play(envs, match.cast(envs), seed, 0, rng), _MOST_FRAMES)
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


def _frame(envs: BaseVecEnv) -> AnyArray:
    try:
        picture = envs.render()[0]
    except NotImplementedError:
        picture = None
    frame = to_numpy(picture)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise NoPictures("A video needs the env's `render` to return an RGB array of uint8")
    return np.ascontiguousarray(frame[..., :3])
