"""The SB3 adapter with many agents: masks, and one side against a fixed opponent."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from mpe2 import simple_tag_v4
from pettingzoo.classic import tictactoe_v3
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize
from vecgpu.adapters.sb3 import SB3VecEnv, make_vec_env

import vecgpu
from tests.adapters.games import Scramble, choice, plain_games, seen_in
from tests.array_env.envs import Race
from tests.parity import assert_same
from tests.wrappers.helpers import Shifts

SEED = 5
SYNC = {"vectorization_mode": "sync"}


class ForTheMover(Scramble):
    def action_masks(self):
        return self.legal(self.agent_selection)


class ForAnAgent(Scramble):
    def action_masks(self, agent):
        return self.legal(agent).astype(bool).tolist()


class ForEach(Scramble):
    def action_masks(self):
        return np.stack([self.legal(agent) for agent in self.possible_agents])


def scripted(observations, masks):
    return {x: list(map(choice, seen_in(seen), masks[x])) for x, seen in observations.items()}


def assert_plays_as_pettingzoo(envs, seats, steps=60):
    def transitions(world, seat):
        for game in plain_games(Scramble(), SEED + world):
            skipped.append(not game[seat])
            yield from ((each, game[seat]) for each in game[seat])

    skipped, endings = [], set()
    expected = list(itertools.starmap(transitions, enumerate(seats)))
    observations = envs.reset()
    for _ in range(steps):
        before = seen_in(observations)
        actions = np.array(list(map(choice, before, get_action_masks(envs))))
        observations, rewards, dones, infos = envs.step(actions)
        for row, ((step, game), info) in enumerate(zip(map(next, expected), infos, strict=True)):
            after = seen_in(info["terminal_observation"]) if dones[row] else None
            assert_same(before[row], step.seen)
            assert_same(after if dones[row] else seen_in(observations)[row], step.following)
            assert (rewards[row], info["time"]) == (step.reward, step.following[0])
            assert dones[row] == (step.terminated or step.truncated)
            assert info["TimeLimit.truncated"] == step.truncated and "absent" not in info
            if dones[row]:
                episode = info["episode"]
                assert (episode["r"], episode["l"]) == (sum(x.reward for x in game), len(game))
                endings.add((step.truncated, step.following[0] - step.seen[0] > 1))
    # Both flags came at the learner's move and at an opponent's, and some games were without it.
    assert len(endings) == 4 and any(skipped)


@pytest.mark.parametrize(
    ("env", "keywords"),
    [
        (Scramble, {"masks": "observation"}),
        (Scramble, {"masks": "info"}),
        (Scramble, {"masks": "info", "info_space": "auto", "device": "cpu", "copy": False}),
        (Scramble, {"masks": "observation", "output": "torch"}),
        pytest.param(Scramble, {"vectorization_mode": "async"}, marks=pytest.mark.slow),
        pytest.param(Scramble, {"vectorization_mode": None}, marks=pytest.mark.slow),
        (ForTheMover, {"masks": None}),
        (ForAnAgent, {"masks": None}),
        (ForEach, {"masks": None}),
    ],
)
def test_a_step_runs_from_a_move_to_the_seats_next_turn(env, keywords):
    envs = make_vec_env(env, 4, SEED, opponent=scripted, **SYNC | keywords)
    assert is_masking_supported(envs)
    assert_plays_as_pettingzoo(envs, ["ann", "bob_0", "bob_1", "ann"])
    envs.close()


@pytest.mark.parametrize(
    ("side", "seats"),
    [("bob_1", ["bob_1"] * 3), ("bob", ["bob_0", "bob_1", "bob_0"]), (["ann"], ["ann"] * 3)],
)
def test_the_worlds_take_the_sides_seats_in_rotation(side, seats):
    envs = make_vec_env(Scramble, 3, SEED, side=side, opponent=scripted, **SYNC)
    assert_plays_as_pettingzoo(envs, seats)
    envs.seed(SEED)  # in the middle of games, with rewards still to hand out
    assert_plays_as_pettingzoo(envs, seats)


def test_worlds_with_different_options_all_have_their_masks():
    envs = make_vec_env(Scramble, 4, SEED, opponent=scripted, **SYNC)
    envs.set_options([{"level": world % 2} for world in range(4)])
    assert_plays_as_pettingzoo(envs, ["ann", "bob_0", "bob_1", "ann"])


@pytest.mark.slow
def test_a_game_on_cuda_gives_the_same_steps(stand_in):
    envs = make_vec_env(Scramble, 4, SEED, opponent=scripted, masks="observation", device="cuda")
    assert_plays_as_pettingzoo(envs, ["ann", "bob_0", "bob_1", "ann"])


class Dials(Shifts):
    """Of each dial's values, only the last is legal."""

    def action_space(self, agent):
        return spaces.MultiDiscrete([2, 3], start=[1, 0])

    def action_masks(self, agent):
        return [0, 1], [0, 0, 1]

    def step(self, actions):
        assert all(list(action) == [2, 2] for action in actions.values())
        return super().step(actions)


def test_several_choices_have_a_mask_each():
    envs = make_vec_env(Dials, 2, side=Dials().possible_agents[2], opponent="random", **SYNC)
    envs.reset()
    for _ in range(5):
        assert get_action_masks(envs).tolist() == [[0, 1, 0, 0, 1]] * 2
        envs.step(np.array([[1, 2]] * 2))


def test_a_side_of_an_array_env():
    envs = make_vec_env(Race, 2, 0, side=Race.possible_agents[0], opponent="random")
    before = envs.reset()
    after, rewards, *_ = envs.step(np.stack([envs.action_space.sample() for _ in range(2)]))
    assert_same(np.ravel(after - before), rewards)


def test_random_play_is_legal_even_and_seeded():
    def replies(seed):
        envs = make_vec_env(tictactoe_v3.env, 160, seed, side="player_2", opponent="random", **SYNC)
        first = envs.reset()["observation"][..., 1].reshape(160, 9).argmax(axis=1)
        boards = envs.step(get_action_masks(envs).argmax(axis=1))[0]["observation"]
        assert (boards.sum(axis=(1, 2)) == [1, 2]).all()
        return first

    first = replies(0)
    assert np.bincount(first, minlength=9).min() > 7
    assert (first == replies(0)).all() and (first != replies(1)).any()


def test_a_side_that_acts_at_once_has_its_own_spaces_and_equals_mpe2():
    def flee(observations, masks):
        assert masks is None
        return {"agent_0": np.where(observations["agent_0"][:, 2] > 0, 1, 2)}

    envs = make_vec_env(
        simple_tag_v4.parallel_env, 2, SEED, side="adversary", opponent=flee, **SYNC
    )
    prey = make_vec_env("mpe/simple_tag_v4", 2, side="agent_0", opponent="random", **SYNC)
    assert (envs.num_envs, envs.observation_space.shape) == (6, (16,))
    assert (prey.num_envs, prey.observation_space.shape) == (2, (14,))
    assert not is_masking_supported(prey)
    assert envs.get_attr("max_cycles", [1, 5]) == [25, 25]

    plain, side = simple_tag_v4.parallel_env(), [f"adversary_{k}" for k in range(3)]
    seen, _ = plain.reset(seed=SEED + 1)
    assert_same(envs.reset()[3:], np.stack([seen[x] for x in side]))
    for actions in np.random.default_rng(0).integers(5, size=(30, 6)):
        moves = dict(zip(side, actions[3:], strict=True))
        moves["agent_0"] = 1 if seen["agent_0"][2] > 0 else 2
        seen, paid, *_ = plain.step(moves)
        observations, rewards, dones, infos = envs.step(actions)
        assert rewards[3:].tolist() == [paid[x] for x in side] and all(dones != bool(plain.agents))
        if not plain.agents:
            assert_same([x["terminal_observation"] for x in infos[3:]], [seen[x] for x in side])
            seen, _ = plain.reset()
        assert_same(observations[3:], np.stack([seen[x] for x in side]))


def test_agents_of_a_side_leave_and_return_as_in_the_flat_view():
    agents = Shifts().possible_agents
    whole = make_vec_env(Shifts, 2, SEED, **SYNC)
    side = make_vec_env(Shifts, 2, SEED, side=agents[:2], opponent="random", **SYNC)
    rows = [0, 1, 3, 4]
    assert_same(side.reset(), whole.reset()[rows])
    for _ in range(16):
        *ours, own_infos = side.step(np.zeros(4, int))
        *theirs, infos = whole.step(np.zeros(6, int))
        assert_same(ours, [part[rows] for part in theirs])
        assert [x.keys() for x in own_infos] == [infos[row].keys() for row in rows]


class Doors(Shifts):
    """Agent k may take only its last action, of k + 2."""

    def action_space(self, agent):
        return spaces.Discrete(self.possible_agents.index(agent) + 2)

    def legal(self, agent):
        assert agent in self.agents
        return np.arange(self.action_space(agent).n) == self.action_space(agent).n - 1


class DoorsByAgent(Doors):
    action_masks = Doors.legal


class DoorsInADict(Doors):
    def action_masks(self):
        return {agent: self.legal(agent) for agent in self.agents}


class DoorsInInfos(Doors):
    def reset(self, seed=None, options=None):
        return super().reset(seed, options)[0], self.infos()

    def step(self, actions):
        return *super().step(actions)[:4], self.infos()

    def infos(self):
        return {agent: {"action_mask": self.legal(agent)} for agent in self.agents}


@pytest.mark.parametrize("env", [DoorsByAgent, DoorsInADict, DoorsInInfos])
def test_each_row_has_its_agents_mask_and_one_that_is_out_may_do_anything(env):
    envs = make_vec_env(env, 2, **SYNC)
    assert is_masking_supported(envs)
    envs.reset()
    for _ in range(9):
        expected = np.tile(np.eye(4, dtype=bool)[1:], (2, 1)) | ~envs.vector_env.alive[:, None]
        assert_same(get_action_masks(envs), expected)
        envs.step(np.zeros(6, int))


def test_one_agents_masks_may_come_from_its_infos():
    envs = make_vec_env("Taxi-v4", 3, SEED, **SYNC)
    assert is_masking_supported(envs)
    envs.reset()
    assert_same(get_action_masks(envs), np.stack([x["action_mask"] for x in envs.reset_infos]) > 0)
    with pytest.raises(AttributeError, match="action_masks"):
        make_vec_env("CartPole-v1", 2, **SYNC).env_method("action_masks")


def test_a_model_as_the_opponent_sees_what_it_saw_in_training():
    def made(opponent):
        return make_vec_env(Scramble, 4, 0, opponent=opponent, masks="observation", **SYNC)

    envs = VecNormalize(made("random"), norm_obs_keys=["seen"])
    model = MaskablePPO("MultiInputPolicy", envs, n_steps=16, n_epochs=1, seed=0, device="cpu")
    model.learn(64)

    def by_hand(observations, masks):
        return {
            agent: model.predict(envs.normalize_obs(seen), action_masks=masks[agent])[0]
            for agent, seen in observations.items()
        }

    def returns(opponent):
        model.set_random_seed(0)
        return evaluate_policy(model, made(opponent), 40, return_episode_rewards=True)

    assert returns(model) == returns(by_hand) != returns("random")


def test_a_vecgpu_policy_as_the_opponent_plays_as_when_it_is_called():
    def played(opponent):
        envs = make_vec_env(Scramble, 4, 0, opponent=opponent, **SYNC)
        envs.reset()
        return [envs.step(get_action_masks(envs).argmax(axis=1))[1].tolist() for _ in range(10)]

    policy = vecgpu.train(Scramble, 256, seed=0, num_envs=4, **SYNC)
    assert played(policy) == played(lambda *arguments: policy(*arguments)) != played("random")
    assert played(policy["ann"]) == played(
        lambda seen, masks: {x: policy["ann"](seen[x], masks[x]) for x in seen}
    )


def test_bad_sides_and_opponents_are_refused(monkeypatch):
    recurrent = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", device="cpu")
    for id, keywords, error, message in [
        (Scramble, {}, ValueError, 'opponent="random"'),
        (Scramble, {"side": "ann"}, TypeError, "opponent must be"),
        (Scramble, {"opponent": "best"}, TypeError, "opponent must be"),
        (Scramble, {"opponent": "random", "side": "cy"}, ValueError, "the agents are"),
        (Scramble, {"opponent": "random", "side": []}, ValueError, "side is empty"),
        (Scramble, {"opponent": "random", "autoreset_mode": "NextStep"}, ValueError, "SameStep"),
        (Scramble, {"opponent": PPO("MlpPolicy", "CartPole-v1")}, ValueError, "has to play"),
        (Scramble, {"opponent": recurrent}, TypeError, "recurrent"),
        (Doors, {"opponent": "random"}, ValueError, "Say with `side`"),
        (Doors, {"opponent": "random", "side": Doors().possible_agents}, ValueError, "same spaces"),
        ("CartPole-v1", {"opponent": "random"}, TypeError, "env_kwargs"),
    ]:
        with pytest.raises(error, match=message):
            make_vec_env(id, 2, **SYNC, **keywords)
    flat = vecgpu.make_parallel_vec(Scramble, 2, "sync", autoreset_mode="SameStep").as_vector_env()
    with pytest.raises(ValueError, match="ignored actions"):
        SB3VecEnv(vecgpu.wrappers.RecordEpisodeStatistics(flat))

    for opponent, error, message in [
        (lambda seen, masks: [0], TypeError, "must return a dict"),
        (lambda seen, masks: dict.fromkeys(seen, 0), ValueError, r"the shape \(\)"),
    ]:
        envs = make_vec_env(Scramble, 8, 0, opponent=opponent, **SYNC)
        with pytest.raises(error, match=message):
            envs.reset()
        with pytest.raises(ResetNeeded):
            envs.step(np.zeros(8, int))

    class Hasty(Scramble):
        def pass_on(self, agents):
            self.truncations = dict.fromkeys(self.agents, self.time > 0)
            super().pass_on(agents[:1])

    monkeypatch.setattr("vecgpu.adapters._side._MOST_REPLIES", 20)
    with pytest.raises(RuntimeError, match="'bob_0' has had no turn"):
        make_vec_env(Hasty, 2, opponent="random", **SYNC).reset()
