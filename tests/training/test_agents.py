"""`train`, `evaluate` and `Policy` with many agents."""

import shutil

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from gymnasium import spaces

import vecgpu
from tests.scripts import ROOT
from tests.training import envs
from tests.training.games import Errands, Nim
from tests.training.helpers import BRIEF, assert_same_weights, ppo_of, train
from vecgpu.training.agents.sides import sides_of

SYNC = {"vectorization_mode": "sync"}
STORED = ROOT / "tests/training/stored"
TAG = "vecgpu/Tag-v0"
# From each of these numbers of stones, only one move wins.
STONES = np.array([1, 2, 3, 5, 6, 7, 9, 10])
MASKS = np.arange(1, 4) <= STONES[:, None]


def evaluate(policy, id, episodes=100, **keywords):
    return vecgpu.evaluate(policy, id, episodes, **{"seed": 0} | SYNC | keywords)


@pytest.fixture(scope="module")
def nim():
    return train(Nim, steps=25_000, **SYNC)


def test_self_play_finds_the_winning_moves(nim):
    np.testing.assert_array_equal(
        nim["player_0"](STONES[[0, 1, 2, 3, 4, 5, 7]], MASKS[:7]), [1, 2, 3, 1, 2, 3, 2]
    )
    assert nim.history["returns"][-1] == 0
    assert nim.history["returns/player_0"][-1] == -nim.history["returns/player_1"][-1] > 0.3


def test_a_match_is_what_plain_pettingzoo_gives(nim):
    weak, env = train(Nim, **BRIEF), Nim()
    scores = evaluate(nim, Nim, 7, opponent=weak, num_envs=3)
    for episode in range(7):
        env.reset(seed=episode)
        returns, moves, own = {}, 0, env.possible_agents[episode % 2]
        for agent in env.agent_iter():
            observation, returns[agent], is_over, _, info = env.last()
            policy, moves = nim if agent == own else weak, moves + (not is_over)
            env.step(None if is_over else policy({agent: observation}, {agent: info})[agent])
        assert {agent: x[episode] for agent, x in scores.returns.items()} == returns
        assert (scores.lengths[episode], scores.outcomes[episode]) == (moves, returns[own])
        assert [agent for agent, x in scores.played.items() if x[episode]] == [own]


def test_wins_and_losses_are_for_both_seats_together(nim):
    scores = evaluate(nim, Nim, opponent=nim)
    assert (scores.wins, scores.draws, scores.losses) == (0.5, 0, 0.5)
    assert "Wins 50.0%, draws 0.0%, losses 50.0%" in str(scores)
    assert evaluate(nim, Nim, opponent={"player_1": "random"}).wins == 1
    assert 0.85 < evaluate(nim, Nim, 200, opponent="random").wins < 1
    assert 0.4 < evaluate("random", Nim, 400, opponent="random").wins < 0.6
    with pytest.raises(ValueError, match="give an `opponent`"):
        _ = evaluate(nim, Nim, 2).wins


@pytest.mark.parametrize("learner", ["simd", "torch"])
def test_a_side_learns_to_beat_a_saved_policy(nim, learner, tmp_path):
    nim.save(path := tmp_path / "nim.safetensors")
    fixed = {"player_1": path}
    policy = train(Nim, opponent=fixed, target=0.5, steps=1e5, learner=learner, **SYNC)
    assert policy.history["steps"][-1] < 1e5 and "returns/player_1" not in policy.history
    assert evaluate(policy, Nim, 2, opponent=path).wins == 1  # it has only the first seat
    with pytest.raises(ValueError, match="does not play 'player_1'"):
        evaluate(policy, Nim)
    other = train(Nim, opponent=policy, **BRIEF)
    assert list(other.action_space) == ["player_1"]


def test_against_one_opponent_the_learner_has_each_side_in_half_the_worlds():
    (rollout,) = ppo_of(Nim, opponent="random", num_envs=4, **SYNC).rollouts
    assert (~rollout.idle).any(0).tolist() == [True, False] * 2 + [False, True] * 2


def test_a_target_in_a_zero_sum_game_gets_a_warning():
    with pytest.warns(UserWarning, match="returns add up to 0"):
        train(Nim, target=0.9, **BRIEF | {"steps": 2000})


class Centred(torch.nn.Module):
    def forward(self, observations):
        return 2 * observations - 21


@pytest.mark.parametrize(
    ("groups", "network"), [(None, None), ("separate", None), (None, Centred())]
)
def test_agents_that_see_the_same_learn_opposite_things(groups, network, tmp_path):
    keywords = {"groups": groups, "network": network, "num_envs": 16}
    policy = train(Errands, target=3.7, steps=20_000, **keywords, **SYNC)
    policy.save(tmp_path / "policy")
    loaded = vecgpu.Policy.load(tmp_path / "policy", network)
    seen = dict.fromkeys(Errands.possible_agents, np.float32([[10], [11]]))
    for call in (policy, loaded, loaded.to_torch()):
        actions = {agent: x.tolist() for agent, x in call(seen).items()}
        assert actions == {"agent_0": [0, 1], "agent_1": [1, 0], "agent_2": [1, 0]}
    scores = evaluate(loaded, Errands, 3)
    assert [x.tolist() for x in scores.returns.values()] == [[3] * 3, [4] * 3, [5] * 3]


def test_a_policy_takes_what_a_batch_of_games_gives(nim):
    with vecgpu.make_parallel_vec(Nim, 5, **SYNC) as worlds:
        observations, infos = worlds.reset(seed=0)
        for _ in range(12):
            actions = nim(observations, infos, rng=np.random.default_rng(0))
            observations, *_, infos = worlds.step(actions)  # it refuses an illegal move
    assert actions["player_1"].shape == (5,)
    with pytest.raises(ValueError, match="trained with action masks"):
        nim(observations)
    with pytest.raises(TypeError, match="must be a dict by agent"):
        nim(STONES)
    with pytest.raises(KeyError, match="does not play 'dealer'"):
        nim({"dealer": STONES})


@pytest.mark.parametrize(
    ("agents", "sides"),
    [
        (["red_0", "red_1", "blue-7"], ["red", "red", "blue"]),
        (["player_1", "player_2"], ["player_1", "player_2"]),
        ([0, 1], ["0", "1"]),
        (["X", "O"], ["X", "O"]),
        ([f"ant{at}" for at in range(17)], ["ant"] * 17),
    ],
)
def test_sides_follow_the_names(agents, sides):
    assert list(sides_of(agents).values()) == sides


@pytest.mark.parametrize(
    ("groups", "sizes"),
    [(None, [1, 4]), ("shared", [5]), ("separate", [1] * 5), ([["tagger", "runner_2"]], [2, 3])],
)
def test_groups_say_who_shares_a_network(groups, sizes):
    ppo = ppo_of(TAG, groups=groups, num_envs=2, **SYNC)
    assert [len(rollout.agents) for rollout in ppo.rollouts] == sizes


def test_a_policy_plays_a_side_that_has_grown():
    scores = evaluate(train(TAG, **BRIEF), TAG, 1, num_runners=6, max_cycles=3)
    assert scores.returns["runner_5"].shape == (1,)


class Unlike(Errands):
    def action_space(self, agent):
        return spaces.Box(0, 1, ()) if agent == "agent_1" else spaces.Discrete(2)


class Stuck(Nim):
    def leave(self, stones):
        super().leave(stones)
        self.infos["player_1"] = {"action_mask": np.zeros(3, bool)}

    def move(self, agent, action):
        super().move(agent, 1)


def test_agents_with_other_kinds_of_spaces_have_their_own_networks():
    policy = train(Unlike, **BRIEF)
    actions = policy({"agent_0": [10], "agent_1": [10]})
    assert [x.dtype.kind for x in actions.values()] == ["i", "f"]


@pytest.mark.parametrize(
    ("id", "keywords", "message"),
    [
        (Nim, {"opponent": 3}, "opponent must be a Policy"),
        (Nim, {"opponent": "randm"}, "No such file"),
        (Nim, {"opponent": {"dealer": "random"}}, "neither an agent nor a side"),
        (TAG, {"opponent": {"tagger": "random", "runner": "random"}}, "leaves no agent"),
        (Nim, {"opponent": "random", "num_envs": 1}, "Raise num_envs"),
        (Nim, {"opponent": STORED / "errand-v1.safetensors"}, "was made for"),
        (Nim, {"groups": ["player_0"]}, "groups must be"),
        (Nim, {"groups": [["player_0"], ["player_0"]]}, "twice"),
        (Unlike, {"groups": "shared"}, "have different spaces"),
        (Errands, {"seen": np.nan}, "step 0 of copy 0, for 'agent_0', the observation is NaN"),
        (Stuck, {}, "step 1 of copy 0, for 'player_1', the action mask"),
        (Stuck, {"opponent": {"player_1": "random"}}, "copy 0, the action mask of 'player_1'"),
        (envs.Any, {"groups": "shared"}, "`groups` is for many agents"),
    ],
)
def test_mistakes_say_why(id, keywords, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        train(id, **BRIEF | keywords)


@pytest.mark.parametrize(
    "keywords", [{"groups": "separate"}, {"opponent": "random", "learner": "torch"}]
)
def test_a_run_goes_on_as_if_it_had_never_stopped(keywords, tmp_path):
    keywords = BRIEF | {"rollout_steps": 5, "epochs": 1} | keywords
    for steps in (120, 400):
        policy = train(Nim, **keywords | {"steps": steps}, run_dir=tmp_path)
    whole = train(Nim, **keywords | {"steps": 400})
    for agent in Nim.possible_agents:
        assert_same_weights(policy[agent], whole[agent])
        assert_same_weights(vecgpu.Policy.load(tmp_path)[agent], whole[agent])
    assert (tmp_path / "progress.csv").read_text().split()[0].endswith("returns/player_1")
    with pytest.raises(ValueError, match="holds a run whose"):
        train(Nim, **keywords | {"opponent": whole}, run_dir=tmp_path)


def test_a_policy_of_version_2_still_plays():
    assert evaluate(STORED / "nim-v2.safetensors", Nim, opponent="random").wins > 0.85


def test_a_stored_checkpoint_of_a_game_still_resumes(tmp_path):
    shutil.copy(STORED / "checkpoint-nim-v1.pkl", tmp_path / "checkpoint.pkl")
    sizes = {"steps": 20_100, "num_envs": 8, "hidden": (8,), "gamma": 0.95, "ent_coef": 0.05}
    policy = train(Nim, opponent="random", run_dir=tmp_path, **sizes, **SYNC)
    assert policy.history["steps"][-2:].tolist() == [20_096, 20_224]
    assert policy.history["returns"][-1] > 0.5


def test_a_video_has_a_frame_for_each_move(nim, tmp_path):
    scores = evaluate(nim, Nim, 1, opponent=nim, video=tmp_path / "nim.mp4")
    _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "nim.mp4"))
    assert len(frames) == scores.lengths[0] + 1


@pytest.mark.slow
def test_both_sides_of_tag_beat_random_play():
    env = {"num_taggers": 3, "num_runners": 9}
    policy = train(TAG, steps=80_000, **env)
    trained, usual = (
        vecgpu.evaluate(x, TAG, 400, seed=0, opponent="random", **env) for x in (policy, "random")
    )
    for agent, gain in (("tagger_0", 1), ("runner_0", 0.1)):
        ours, theirs = (x.returns[agent][x.played[agent]].mean() for x in (trained, usual))
        assert ours > theirs + gain


@pytest.mark.slow
def test_simple_spread_beats_random_play():
    policy = train("mpe/simple_spread_v4", steps=100_000)
    assert policy.history["returns"][-1] > -23  # random play gets -27
