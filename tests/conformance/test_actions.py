import numpy as np
import pytest
import torch

from tests.conformance.engines import on_host, oracle
from tests.conformance.envs import Echo, ThreeSteps, Walk
from tests.parity import assert_same
from vecgpu.core import arrays

pytestmark = [pytest.mark.optimised, pytest.mark.slow_with("async"), pytest.mark.slow_with("exact")]

ACTIONS = np.array([1, 0, 0, 1])


def exotic(name):
    """Importing ml_dtypes, as CuPy and JAX do, makes NumPy know these names too."""
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    arrays.numpy_dtype.cache_clear(), arrays._is_exotic.cache_clear()
    return dtype


FORMS = {
    "list": lambda engine, x: x.tolist(),
    "tuple": lambda engine, x: tuple(x.tolist()),
    "list of NumPy values": lambda engine, x: list(x),
    "list of tensors": lambda engine, x: list(engine.tensor(x)),
    **{
        dtype: lambda engine, x, dtype=dtype: x.astype(dtype)
        for dtype in ("bool", "uint8", "int32", "uint64", "float16", "float64", ">i8", "object")
    },
    "strided": lambda engine, x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda engine, x: x[::-1].copy()[::-1],
    "Fortran": lambda engine, x: np.asfortranarray(x),
    "read-only": lambda engine, x: np.broadcast_to(x, x.shape),
    "host tensor": lambda engine, x: torch.tensor(x),
    "tensor": lambda engine, x: engine.tensor(x),
    "int32 tensor": lambda engine, x: engine.tensor(x).int(),
    "bool tensor": lambda engine, x: engine.tensor(x).bool(),
    "bfloat16 tensor": lambda engine, x: engine.tensor(x).bfloat16(),
    "bfloat16 tensor, beside ml_dtypes": lambda engine, x: (
        exotic("bfloat16") and engine.tensor(x).bfloat16()
    ),
    **{
        name: lambda engine, x, name=name: x.astype(exotic(name))
        for name in ("bfloat16", "float8_e5m2", "int4")
    },
    "tensor with grad": lambda engine, x: engine.tensor(x).float().requires_grad_(),
    "strided tensor": lambda engine, x: engine.tensor(np.repeat(x, 2, axis=-1))[..., ::2],
    "CuPy": lambda engine, x: engine.cupy(x),
    "float CuPy": lambda engine, x: engine.cupy(x.astype(np.float32)),
    "bfloat16 CuPy": lambda engine, x: engine.cupy(x.astype(exotic("bfloat16"))),
    "strided CuPy": lambda engine, x: engine.cupy(np.repeat(x, 2, axis=-1))[..., ::2],
}


def echo_action(push=0.0, pick=0, bits=0):
    return {
        "push": np.full((4, 2), push),
        "rest": (np.full((4, 2), pick), np.full((4, 3), bits)),
    }


@pytest.mark.parametrize("form", FORMS)
def test_actions_may_come_in_any_form(engine, form):
    give = FORMS[form]
    ours, theirs = engine.make(Walk), oracle(Walk)
    ours.reset(seed=0), theirs.reset(seed=0)
    assert_same(ours.step(give(engine, ACTIONS)), theirs.step(ACTIONS))

    envs, values = engine.make(Echo), np.random.default_rng(0).integers(2, size=(4, 7))
    push, pick, bits = (give(engine, part.copy()) for part in np.split(values, [2, 4], axis=1))
    envs.reset()
    assert_same(envs.step({"push": push, "rest": (pick, bits)})[0], values.astype(float))


def test_parts_of_an_action_may_be_on_different_devices(engine):
    envs, action = engine.make(Echo, output="torch"), echo_action(0.5, 1, 1)
    envs.reset()
    observations = envs.step({**action, "push": engine.tensor(action["push"])})[0]
    assert on_host(observations).tolist() == [[0.5, 0.5, 1, 1, 1, 1, 1]] * 4


def test_box_actions_are_cast_but_not_clipped(engine):
    envs = engine.make(Echo)
    envs.reset()
    for push in (0.1, -7.0, np.inf):
        assert envs.step(echo_action(push))[0][0, 0] == np.float32(push)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0, 0, 0], r"\(4,\).*\(3,\)"),
        (np.zeros((4, 1), int), r"\(4,\).*\(4, 1\)"),
        (0, r"\(4,\).*\(\)"),
        (None, r"\(4,\)"),
        ([0, [0, 1], 0, 0], r"\(4,\)"),
        (np.array([0, 0, 2, 0]), "copy 2.*out of range"),
        (np.array([0, -2, 0, 0], np.int8), "copy 1.*out of range"),
        (np.array([0, 0, 0, 2**64 - 1], np.uint64), "copy 3.*out of range"),
        ([0, 0, np.inf, 0], "copy 2.*out of range"),
        ([0, 0.5, 0, 0], "copy 1.*fractional"),
        (torch.tensor([0, 0, 0, np.nan]), "copy 3.*NaN"),
        (["0", "1", "0", "1"], "real numbers"),
        ([0, None, 0, 0], "real numbers"),
        (np.zeros(4, complex), "real numbers"),
    ],
    ids=str,
)
def test_bad_actions_raise_before_any_copy_moves(engine, actions, message):
    ours, theirs = engine.make(Walk), oracle(Walk)
    ours.reset(seed=0), theirs.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        ours.step(actions)
    assert_same(ours.step(ACTIONS), theirs.step(ACTIONS))


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (echo_action(push=np.nan), r"actions\['push'\].*NaN"),
        (echo_action(pick=2), r"actions\['rest'\]\[0\].*out of range"),
        (echo_action(pick=-1), r"actions\['rest'\]\[0\].*out of range"),
        (echo_action(bits=256), r"actions\['rest'\]\[1\].*out of range"),
        ({"push": np.zeros((4, 2))}, "dict with the keys"),
        ([echo_action()] * 4, "dict with the keys"),
        ({**echo_action(), "rest": np.zeros((4, 5))}, "tuple of 2 parts"),
        ({**echo_action(), "rest": {"a": 0, "b": 0}}, "tuple of 2 parts"),
        ({**echo_action(), "rest": np.array(0)}, "tuple of 2 parts"),
        ({**echo_action(), "push": np.zeros(2)}, r"\(4, 2\).*\(2,\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_part_of_an_action_is_named(engine, actions, message):
    envs = engine.make(Echo)
    envs.reset()
    with pytest.raises(ValueError, match=message):
        envs.step(actions)
    assert envs.step(echo_action(pick=1))[0][0, 2] == 1


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize("junk", [-1, 2, np.nan, 0.5])
def test_the_action_of_a_copy_that_is_resetting_is_not_checked(engine, junk, as_tensor):
    envs = engine.make(ThreeSteps)
    envs.reset()
    for _ in range(3):
        envs.step(ACTIONS)
    actions = np.full(4, junk)
    given = engine.tensor(actions) if as_tensor else actions
    assert envs.step(given)[0].tolist() == [[0]] * 4
    np.testing.assert_array_equal(on_host(given), np.full(4, junk))
