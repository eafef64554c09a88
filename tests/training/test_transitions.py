"""What many agents learn from, against the env's own record of its moves."""

from collections import Counter

import numpy as np
import pytest
import torch

from tests.training.games import Errands, Scramble
from tests.training.helpers import train
from vecgpu.training.statistics import Statistics

SYNC = {"vectorization_mode": "sync"}


@pytest.mark.parametrize(
    ("steps", "keywords"),
    [
        (1, {}),
        (7, {}),
        (7, {"groups": "shared", "learner": "torch"}),
        (3, {"opponent": {"red_1": "random"}}),
    ],
)
def test_each_move_is_learnt_once_with_all_its_rewards(monkeypatch, steps, keywords):
    moves, learnt = {}, Counter()

    def prepare_update(self, usual=Statistics.prepare_update):
        usual(self)
        names = "features", "values", "targets", "samples", "unused"
        features, values, targets, samples, unused = (
            np.asarray(getattr(self._rollout, name)) for name in names
        )
        numbers, is_read = features[..., 0].astype(int), ~np.asarray(self._rollout.unread())
        value = dict(zip(numbers[is_read], values[is_read], strict=True))

        def advantage(number):
            move = moves[number]
            if move["why"] != "turn" or move["next"] is None:
                return 0
            later = 0 if moves[move["next"]]["why"] == "terminated" else value[move["next"]]
            return move["reward"] + 0.9 * (later + 0.8 * advantage(move["next"])) - value[number]

        for at in zip(*np.nonzero(~unused[:-1]), strict=True):
            number = numbers[at]
            learnt[number] += 1
            assert samples[at] == moves[number]["action"]
            assert targets[at] - values[at] == pytest.approx(advantage(number), abs=1e-4)

    monkeypatch.setattr(Statistics, "prepare_update", prepare_update)
    monkeypatch.setattr("vecgpu.training.ppo.PPO._stagger", lambda *_: None)
    sizes = {"steps": 1500, "num_envs": 6, "rollout_steps": steps, "epochs": 1, "hidden": (8,)}
    rates = {"gamma": 0.9, "gae_lambda": 0.8, "normalize_rewards": False}
    train(lambda: Scramble(moves), **SYNC, **sizes, **rates, **keywords)
    fixed = keywords.get("opponent", ())
    closed = [at for at, x in moves.items() if x["next"] and x["agent"] not in fixed]
    assert learnt == Counter(closed) and len(closed) > 800
    assert {x["why"] for x in moves.values()} == {"turn", "terminated", "truncated"}


def test_the_network_runs_only_for_the_agent_that_moves():
    moves, shown = {}, []

    class Spy(torch.nn.Identity):
        def forward(self, observations):
            shown.extend(observations[:, 0].int().tolist())
            return observations / 1000

    sizes = {"steps": 512, "num_envs": 16, "epochs": 1, "minibatches": 1, "groups": "shared"}
    train(lambda: Scramble(moves), network=Spy(), **SYNC, **sizes)
    # The blank rows are those on which the layers' sizes are found.
    assert shown.count(0) == 2 and max(Counter(filter(None, shown)).values()) <= 4
    assert {moves[number]["why"] for number in filter(None, shown)} == {"turn", "truncated"}


@pytest.mark.parametrize("learner", ["simd", "torch"])
def test_absent_agents_are_not_in_the_normaliser_or_the_history(learner):
    policy = train(Errands, steps=2048, learner=learner, learning_rate=1e-9, **SYNC)
    weights, history = policy["agent_0"]._weights, policy.history
    np.testing.assert_allclose([weights["mean"], weights["scale"]], [[10.5], [2]], 0.01)
    returns = [history[f"returns/{agent}"][-1] for agent in Errands.possible_agents]
    np.testing.assert_allclose(returns, [1.5, 2, 2.5], atol=0.4)
    assert history["returns"][-1] == pytest.approx(np.mean(returns))
    assert history["lengths"][-1] == 5
