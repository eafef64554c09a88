"""What goes into and comes out of worlds: actions, odd observations, infos and faults."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.agents.pool.envs import VECTOR, Script, Shifts, b_takes_a_break
from tests.conformance.engines import each_array, on_host
from tests.parity import assert_same
from tests.pool.test_uploads import gpu  # noqa: F401

STAY = {agent: [0, 0] for agent in "abc"}
UNLIKE = [spaces.Discrete(3), spaces.Discrete(2), spaces.Box(-1, 1, (2,))]
GOOD = {"a": [2, 0], "b": [1, 1], "c": np.zeros((2, 2))}


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (GOOD | {"b": [0, 2]}, r"actions\['b'\] has 2 for copy 1: .*range for Discrete\(2\)"),
        (GOOD | {"a": [0.5, 2]}, r"actions\['a'\] has 0.5 for copy 0: it is fractional"),
        (GOOD | {"c": [[0, 0], [0, np.nan]]}, r"actions\['c'\] .* copy 1: NaN"),
        (GOOD | {"a": [0, 0, 0]}, r"actions\['a'\] must have shape \(2,\).* \(3,\)"),
        (GOOD | {"a": 0}, r"actions\['a'\] must have shape \(2,\)"),
        (GOOD | {"a": ["up", "up"]}, "real numbers"),
        (GOOD | {"d": [0, 0]}, "has the key 'd'"),
        ({"a": [0, 0], "c": GOOD["c"]}, "lacks 'b', which acts in copy 0"),
        (np.zeros(6, int), "must be a dict.*as_vector_env"),
    ],
)
def test_bad_actions_move_no_world(make, actions, message):
    envs = make(Script, acted=UNLIKE)
    envs.reset()
    with pytest.raises(ValueError, match=message):
        envs.step(actions)
    envs.step(GOOD)
    assert envs.get_attr("clock") == (1, 1)


@pytest.mark.parametrize("bad", [np.array(["0", "1"]), np.array([1j, 0]), np.array([0, 0.5])])
def test_one_bad_array_among_like_agents_is_named(make, bad):
    envs = make(Script)
    envs.reset()
    with pytest.raises(ValueError, match=r"actions\['c'\]"):
        envs.step({"a": np.ones(2, np.uint8), "b": torch.ones(2), "c": bad})


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Box(-1, 1, ())])
def test_an_absent_agents_action_is_not_checked_and_may_be_left_out(make, space):
    envs = make([partial(Script, b_takes_a_break), Script], acted=[space] * 3)
    envs.reset(), envs.step(STAY), envs.step(STAY)
    with pytest.raises(ValueError, match="copy 1"):
        envs.step(STAY | {"b": [np.nan, np.nan]})
    envs.step(STAY | {"b": [np.nan, 1]})
    assert envs.get_attr("received") == ({"a": 0, "c": 0}, {"a": 0, "b": 1, "c": 0})
    for _ in range(3):
        envs.step(STAY)
    assert envs.step({})[0]["b"].tolist() == [[1, 1], [1, 1]]


def test_actions_of_any_type_arrive_in_each_agents_own_space(make_local):
    acted = [
        spaces.Dict(move=spaces.MultiDiscrete([4, 4]), say=spaces.Text(3)),
        spaces.Dict(move=spaces.MultiDiscrete([2, 3, 4], start=[1, 1, 1]), say=spaces.Text(3)),
        spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1, (1,), np.float16)]),
    ]
    envs = make_local(Script, acted=acted)
    envs.reset()
    envs.step(
        {
            "c": (np.eye(2, dtype=bool), torch.ones(2, 1, requires_grad=True) / 2),
            "b": {"move": np.arange(1, 3, dtype=np.uint8).repeat(3).reshape(2, 3), "say": "xy"},
            "a": {"move": torch.tensor([[0.0, 1.0], [2.0, 3.0]]).T, "say": ["hi", "ho"]},
        }
    )
    received = envs.get_attr("received")[1]
    assert all(received[agent] in space for agent, space in zip("abc", acted, strict=True))
    assert (received["a"]["move"].tolist(), received["a"]["say"]) == ([1, 3], "ho")
    assert (received["b"]["move"].tolist(), received["b"]["say"]) == ([2, 2, 2], "y")
    assert [part.tolist() for part in received["c"]] == [[0, 1], [0.5]]


def test_observations_of_unlike_kinds_and_tensors_are_batched(make_local):
    maps = spaces.Dict({at: spaces.Box(0, 9, (42, 42, 2)) for at in (1, 0)})
    observed = [maps, spaces.Tuple([spaces.Text(9), spaces.Discrete(9)]), maps]

    def observe(agent, clock):
        import torch

        one = torch.ones(42, 42, 2, requires_grad=True)
        return (f"t{clock}", clock) if agent == "b" else {0: one * clock, 1: one * (agent == "c")}

    def pay_in_tensors(env, results):
        import torch

        results[1].update(a=torch.tensor([2.5], requires_grad=True), b=np.array([3]))
        results[2].update(b=torch.tensor(env.clock == 1))
        results[4].update(a={"loss": torch.ones(2, requires_grad=True)}, b=None)

    envs = make_local(
        partial(Script, pay_in_tensors, observed, None, observe, length=2),
        autoreset_mode="SameStep",
        num_workers=1,
    )
    assert envs.reset()[0]["b"][0] == ("t0", "t0")
    observations, rewards, _, _, infos = envs.step(STAY)
    assert all(observations[agent] in envs.observation_space(agent) for agent in "abc")
    assert (observations["a"][1].max(), observations["c"][1].min()) == (0, 1)
    assert [rewards[agent].tolist() for agent in "ab"] == [[2.5, 2.5], [3, 3]]
    assert infos["a"]["loss"].tolist() == [[1, 1], [1, 1]]
    assert infos["b"]["final_obs"][1] == ("t1", 1)
    assert envs.step(STAY)[4]["c"]["final_obs"][0][0].min() == 2


@pytest.mark.parametrize("device", [None, "cpu"])
def test_nothing_that_was_returned_is_overwritten(make, device):
    envs = make(Shifts, device=device, autoreset_mode="SameStep")
    results = [envs.reset(seed=0)]
    kept = [on_host(results[0])]
    for _ in range(12):
        step = envs.step({agent: [1, 1] for agent in envs.possible_agents})
        results.append((*step, envs.alive, envs.state()))
        kept.append(on_host(results[-1]))
    assert_same(on_host(results), tuple(kept))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_without_copy_every_step_gives_the_same_arrays(make, device):
    envs = make(Script, device=device, copy=False)
    envs.reset()
    first, second = (each_array((*envs.step(STAY), envs.alive)) for _ in range(2))
    assert len(first) == 15
    assert all(one is other for one, other in zip(first, second, strict=True))
    assert first[0][0, 0] == 3


def test_results_reach_a_gpu_in_one_transfer(make, gpu):  # noqa: F811
    envs, plain = make(Shifts, device="cuda", output=gpu.output), make(Shifts, device="cpu")
    actions = {agent: [1, 1] for agent in envs.possible_agents}
    envs.reset(seed=0), plain.reset(seed=0)
    before = len(gpu.uploads or ())
    result = (*envs.step(actions), envs.alive)
    assert gpu.uploads is None or len(gpu.uploads) == before + 1
    expected = (*plain.step(actions), plain.alive, plain.state())
    assert_same(on_host((*result, envs.state())), on_host(expected))
    flat, other = envs.as_vector_env(), plain.as_vector_env()
    for _ in range(6):
        before = len(gpu.uploads or ())
        result = (*flat.step([1] * 6), flat.alive, envs.alive)
        assert gpu.uploads is None or len(gpu.uploads) == before + 1
        assert_same(on_host(result), on_host((*other.step([1] * 6), other.alive, plain.alive)))


def test_each_agents_infos_keep_their_own_shape(make):
    envs = make(Shifts, device="cpu")
    envs.reset(seed=0)
    envs.step({agent: [1, 1] for agent in envs.possible_agents})
    assert [envs.info_space[agent]["legal"].shape for agent in ("tall", "short")] == [(5,), (2,)]
    struct = pickle.loads(pickle.dumps(envs.info_struct()))
    assert struct.short.clock.tolist() == [2, 2]


def test_a_declared_info_space_holds_for_every_agent(make):
    declared = spaces.Dict(clock=spaces.Box(0, 99, ()), never=spaces.Discrete(2))
    envs = make(Shifts, info_space=declared)
    for infos in envs.reset(seed=0)[1].values():
        assert list(infos) == ["clock", "_clock", "never", "_never"]
        assert infos["clock"].dtype == np.float32
        assert infos["_clock"].tolist() == [False, False]
    infos = envs.step({agent: [1, 1] for agent in envs.possible_agents})[4]
    assert infos["tall"]["clock"].tolist() == [2, 2]
    assert envs.info_space["twin"] == declared
    with pytest.raises(ValueError, match="one agent's info"):
        make(Shifts, info_space=envs.info_space)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (lambda env, r: r[0].update(b=[1.0]), ValueError, r"of 'b' has shape \(1,\).*\(2,\)"),
        (lambda env, r: r[0].pop("c"), ValueError, "'c' is in `agents`, but has no observation"),
        (lambda env, r: r[1].update(a=[1, 2]), ValueError, "reward of 'a' must be one number"),
        (lambda env, r: r[4].update(a="won"), TypeError, "info of 'a' must be a dict"),
        (lambda env, r: env.agents.append("d"), ValueError, "'d', which is not in `possible_"),
        (lambda env, r: 1 / 0, ZeroDivisionError, "by zero"),
    ],
)
def test_a_faulty_world_is_named_and_a_reset_recovers(make, change, kind, message):
    envs = make([Script, partial(Script, change)])
    envs.reset()
    with pytest.raises(kind, match=f"{message}.*copy 1"):
        envs.step(STAY)
    assert envs.reset()[0]["b"].tolist() == [[1, 1], [1, 1]]


def test_a_state_may_be_a_dict(make):
    class Described(Script):
        def state(self):
            return {"clock": self.clock, "grid": torch.eye(2)}

    envs = make(Described, device="cpu")
    envs.reset(), envs.step(STAY)
    assert envs.state()["clock"].tolist() == [1, 1]
    assert envs.state()["grid"].shape == (2, 2, 2)


def test_worlds_must_have_the_same_agents_and_spaces(make):
    narrow, wide = (partial(Script, observed=[spaces.Box(0, x, (2,))] * 3) for x in (5, 9))
    with pytest.raises(RuntimeError, match=r"Copy 1 observes \{'a': Box\(0.0, 9.0"):
        make([narrow, wide])
    different = {"observation_mode": "different"}
    envs = make([narrow, wide], vector_kwargs=different)
    assert envs.single_observation_space("a") == spaces.Box(0, 9, (2,))
    short = partial(Script, observed=[VECTOR, spaces.Box(0, 1, (1,)), VECTOR])
    with pytest.raises(RuntimeError, match=r"'b' observes .* in copy 1"):
        make([Script, short], vector_kwargs=different)
    with pytest.raises(RuntimeError, match="Copy 1 acts in"):
        make([Script, partial(Script, acted=[spaces.Discrete(4)] * 3)])
