"""A slow trace is kept on disk, and is used again only if nothing that it read has changed."""

import importlib
import linecache
import os
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest

import vecgpu
from tests.parity import assert_same, run_side_by_side
from vecgpu.compiler import Request, compile_env
from vecgpu.factory.env_factory import env_factory_for
from vecgpu.kernel.backend import cache
from vecgpu.kernel.backend.source import generate
from vecgpu.kernel.host import trace_cache
from vecgpu.kernel.host.copies import Copies

FILES = {
    "shop_env.py": """
import enum
import functools
import logging
import numbers
import pathlib
import random
import time

import gymnasium as gym
import numpy as np

import shop_helpers
import shop_settings as settings
from shop_helpers import Mood, Tax, scaled

RENT = 3
LEVELS = {"low": [1, 2], "high": np.array([4.0, 5.0])}


class Base(gym.Env):
    tip = 0.25

    def fee(self, times=2):
        return times * self.tip


class Shop(Base):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, price=1.0, frame=None, luck=random.SystemRandom().random):
        self.price = price
        self.prices = np.loadtxt(pathlib.Path(__file__).with_name("prices.txt"))[1:]
        self.frame = frame
        self.tax = Tax(0.5)
        self.double = functools.partial(scaled(2), shift=1)
        self.log = logging.getLogger("shop")
        self.opened = time.perf_counter_ns()
        self.cash = luck()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cash, self.day, self.level = 0.0, 0, LEVELS["low"]
        return np.zeros(2), {}

    def step(self, action):
        from shop_late import LATE

        self.day += 1
        self.cash += self.price * self.prices[self.day % 3] - RENT + self.fee() + LATE
        self.cash += shop_helpers.bonus(self.day) + self.tax.of(self.double(action))
        self.cash += getattr(settings, "dis" + "count") + getattr(settings, "extra", 0)
        self.cash += abs(self.level[0]) + LEVELS["high"][action] + Mood.GOOD.value
        self.cash += isinstance(self.tax, numbers.Number) + self.np_random.random()
        if self.frame is not None:
            self.cash += self.frame["gain"].iloc[self.day % 2]
        return np.array([self.cash, self.day]), self.cash, self.day > 5, False, {}
""",
    "shop_helpers.py": """
import dataclasses
import enum

FACTOR = 7


class Mood(enum.Enum):
    GOOD = 11


@dataclasses.dataclass
class Tax:
    rate: float

    def of(self, amount):
        return amount * self.rate


def bonus(day, *, cap=9):
    return min(day * FACTOR, cap)


def scaled(factor):
    return lambda x, shift: x * factor + shift
""",
    "shop_settings.py": "import shop_late\n\ndiscount = 0.125\n",
    "shop_late.py": "LATE = 13\n",
    "prices.txt": "0 1 2 3\n",
}


class Project:
    """A user's files, and what a new process makes of them."""

    def __init__(self, folder):
        self.folder, self.traces = folder, 0
        for name, text in FILES.items():
            (folder / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new, 1))

    def forget(self):
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py"), None)
        linecache.clearcache()
        importlib.invalidate_caches()

    def load(self):
        self.forget()
        return importlib.import_module("shop_env")

    def outcome(self, module=None, is_cached=True, has_opted_in=False, takes_exits=False, **kwargs):
        """The kernel's text and tables, or the message."""
        copies = Copies(env_factory_for((module or self.load()).Shop, kwargs), 4, has_opted_in)
        request = Request(copies, has_opted_in, takes_exits=takes_exits)
        try:
            with copies.unchanging():
                compile = trace_cache.compiled if is_cached else lambda x, _: compile_env(x)
                program = compile(request, self._compile)
        except vecgpu.CompileError as error:
            return str(error)
        tables = [x.tolist() for x in program.tables.values()]
        return generate(program, "float64", cuda=False).text, tables, program.faults

    def entries(self):
        return list(cache.directory().glob("trace*"))

    def _compile(self, request):
        self.traces += 1
        return compile_env(request)


@pytest.fixture(autouse=True)
def with_the_real_cache(pytestconfig):
    if pytestconfig.getoption("--cached-traces"):
        pytest.skip("these count traces, which that option changes")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("VECGPU_CACHE_TRACES")
    monkeypatch.setattr(trace_cache, "SLOW", 0)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    yield (made := Project(tmp_path))
    made.forget()


def test_an_env_that_is_the_same_but_for_its_draws_and_clocks_is_traced_once(project):
    first = project.outcome()
    assert not isinstance(first, str), first
    assert project.outcome() == first
    assert project.traces == 1


EDITS = {
    "step": ("shop_env.py", "self.day > 5", "self.day > 6"),
    "line numbers": ("shop_env.py", "import enum", "\nimport enum"),
    "global": ("shop_env.py", "RENT = 3", "RENT = 4"),
    "type of a global": ("shop_helpers.py", "FACTOR = 7", "FACTOR = 7.0"),
    "list in a global": ("shop_env.py", "[1, 2]", "[1.5, 2]"),
    "array in a global": ("shop_env.py", "5.0]", "6.0]"),
    "hidden builtin": ("shop_env.py", "RENT = 3", "RENT = 3; abs = np.negative"),
    "class attribute": ("shop_env.py", "tip = 0.25", "tip = 0.75"),
    "space": ("shop_env.py", "Discrete(2)", "Discrete(1)"),
    "default": ("shop_env.py", "times=2", "times=3"),
    "closure": ("shop_env.py", "scaled(2)", "scaled(3)"),
    "partial": ("shop_env.py", "shift=1", "shift=2"),
    "helper's field": ("shop_env.py", "Tax(0.5)", "Tax(0.75)"),
    "type of drawn state": ("shop_env.py", "= luck()", "= np.float32(luck())"),
    "helper": ("shop_helpers.py", "day * FACTOR", "day + FACTOR"),
    "helper's method": ("shop_helpers.py", "amount * self", "amount / self"),
    "helper's global": ("shop_helpers.py", "FACTOR = 7", "FACTOR = 8"),
    "keyword default": ("shop_helpers.py", "cap=9", "cap=10"),
    "enum": ("shop_helpers.py", "GOOD = 11", "GOOD = 12"),
    "computed name": ("shop_settings.py", "0.125", "0.375"),
    "new member": ("shop_settings.py", "discount", "extra = 1; discount"),
    "import in step": ("shop_late.py", "13", "14"),
    "data file": ("prices.txt", "2", "5"),
}
# None of these touches a file.
CHANGES = {
    "global": lambda env: setattr(env, "RENT", 4),
    "list in a global": lambda env: env.LEVELS["low"].__setitem__(0, 2.5),
    "array in a global": lambda env: env.LEVELS["high"].fill(1),
    "hidden builtin": lambda env: setattr(env, "abs", np.negative),
    "class attribute": lambda env: setattr(env.Shop, "tip", 0.75),
    "method": lambda env: setattr(env.Base, "fee", lambda self: 1.5),
    "default": lambda env: setattr(env.Base.fee, "__defaults__", (3,)),
    "helper's global": lambda env: setattr(env.shop_helpers, "FACTOR", 8),
    "virtual subclass": lambda env: env.numbers.Real.register(env.Tax),
    "missing import": lambda env: sys.modules.pop("shop_late"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_traced_again(project, name):
    before = project.outcome()
    project.edit(*EDITS[name])
    assert before != project.outcome() == project.outcome(is_cached=False)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_at_run_time_is_traced_again(project, name):
    before, module = project.outcome(), project.load()
    CHANGES[name](module)
    assert before != project.outcome(module) == project.outcome(module, is_cached=False)


def test_a_space_counts_even_if_each_copy_has_other_bounds(project):
    own = "self.observation_space = gym.spaces.Box(-1, luck(), (2,), kind)"
    project.edit("shop_env.py", "self.price = price", f"self.price = price; {own}")
    project.edit("shop_env.py", "frame=None", "frame=None, kind=float")
    before = project.outcome()
    after = project.outcome(module := project.load(), kind=np.float32)
    assert before != after == project.outcome(module, is_cached=False, kind=np.float32)


def test_a_special_method_that_runs_at_compile_time_may_read_a_global(project):
    method = "GOOD = 11\n\n    def __int__(self):\n        return WORTH\n\n\nWORTH = 1"
    project.edit("shop_helpers.py", "GOOD = 11", method)
    project.edit("shop_env.py", "Mood.GOOD.value", "int(Mood.GOOD)")
    assert project.outcome() == project.outcome()
    module = project.load()
    module.shop_helpers.WORTH = 2
    assert project.outcome(module) == project.outcome(module, is_cached=False)


def test_each_set_of_arguments_has_its_own_entry(project):
    pandas = pytest.importorskip("pandas")

    def outcomes():
        frames = (pandas.DataFrame({"gain": [1.0, x]}) for x in (2.0, 3.0))
        return [
            *(project.outcome(price=x) for x in (0.0, -0.0, 2.0, np.float32(2.5))),
            *(project.outcome(frame=x, has_opted_in=True) for x in frames),
        ]

    first = outcomes()
    assert not any(isinstance(x, str) for x in first)
    assert len(set(map(repr, first))) == project.traces == 6
    assert outcomes() == first
    assert project.traces == 6


def test_a_frame_with_strings_and_times_is_kept(project):
    pandas = pytest.importorskip("pandas")
    more = "self.frame['sky'].iloc[action] == 'rain'; self.cash += self.frame.index[action].day"
    project.edit("shop_env.py", "self.day += 1", f"self.day += 1; self.cash += {more}")

    def outcome(sky, start, is_cached=True):
        columns = {"gain": [1.0, 2.0], "sky": pandas.array(sky, object)}
        frame = pandas.DataFrame(columns, pandas.date_range(start, periods=2))
        return project.outcome(frame=frame, has_opted_in=True, is_cached=is_cached)

    cases = [(["sun", x], start) for x in ("rain", "fog") for start in ("2020-01", "2020-01-09")]
    expected = [outcome(*case, is_cached=False) for case in cases]
    assert not any(isinstance(x, str) for x in expected), expected
    assert [outcome(*case) for case in cases * 2] == expected * 2
    assert project.traces == len(cases)


def test_a_kept_program_watches_the_objects_of_its_own_process(project, compilations):
    vecgpu.make_vec(project.load().Shop, 5)
    module = project.load()
    ours, theirs = (vecgpu.make_vec(module.Shop, 5, mode) for mode in (None, "sync"))
    run_side_by_side(ours, theirs, 8)
    assert len(compilations) == 1
    for name in ("array in a global", "list in a global", "helper's global", "method"):
        CHANGES[name](module)
        run_side_by_side(ours, theirs, 8)
    assert ours.get_attr("cash") == theirs.get_attr("cash")
    assert ours.vectorization_mode == "kernel"


def test_a_failure_is_kept_until_its_cause_is_gone(project):
    project.edit("shop_late.py", "LATE = 13", "LATE = 13; del LATE")
    project.edit("shop_env.py", "from shop_late import LATE", "pass")
    message = project.outcome(has_opted_in=True)
    assert "`LATE` is not defined" in message
    assert (project.outcome(has_opted_in=True), project.traces) == (message, 1)
    module = project.load()
    module.LATE = 1
    assert not isinstance(project.outcome(module, has_opted_in=True), str)


def test_a_failure_goes_stale_when_a_logger_falls_silent(project, caplog):
    project.edit("shop_env.py", "self.day += 1", "self.day += 1; self.log.info('a day')")
    with caplog.at_level("INFO"):
        messages = [project.outcome(takes_exits=True) for _ in range(2)]
    assert "logging" in messages[0] == messages[1] and project.traces == 1
    assert not isinstance(project.outcome(takes_exits=True), str)


@pytest.mark.skipif(id(object()) < 1 << 32, reason="under Wine, ids look like numbers")
def test_a_kept_program_uses_the_data_and_generators_of_its_own_process(project, compilations):
    more = "self.cash += np.random.rand() + random.random() + LARGE[self.day * (1 + action)]"
    project.edit("shop_env.py", "self.day += 1", f"self.day += 1; {more}")
    project.edit("shop_env.py", "RENT = 3", "RENT = 3; LARGE = np.arange(50_000.0)")
    vecgpu.make_vec(project.load().Shop, 5)
    module, results = project.load(), []
    for mode in (None, "sync"):
        module.LARGE[:] = np.arange(50_000.0)
        envs = vecgpu.make_vec(module.Shop, 5, mode)
        module.LARGE *= 3
        np.random.seed(0), random.seed(0), envs.reset(seed=0)
        results.append([envs.step(np.ones(5, int)), np.random.rand(), random.random()])
        assert envs.vectorization_mode == (mode or "kernel")
    assert_same(*results)
    assert len(compilations) == 1


def test_falling_back_again_gives_the_same_warning_without_tracing(project, compilations):
    project.edit(
        "shop_env.py",
        "    def fee",
        "    def __setattr__(s, *x): vars(s).update([x])\n\n    def fee",
    )
    messages = []
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", vecgpu.FallbackWarning)
            assert vecgpu.make_vec(project.load().Shop, 3).vectorization_mode == "sync"
        messages += [str(x.message) for x in caught]
    assert messages[0] == messages[1] and "__setattr__" in messages[0]
    assert len(compilations) == 1


@pytest.mark.parametrize("is_named_rightly", [False, True])
def test_a_damaged_entry_is_ignored(project, is_named_rightly):
    expected = project.outcome()
    (entry,) = project.entries()
    data = entry.read_bytes()[:-500]
    if is_named_rightly:
        entry.unlink()
        cache.add(entry.name.partition("-")[0], data)
    else:
        entry.write_bytes(data)
    assert [project.outcome(), project.outcome(), project.traces] == [expected, expected, 2]


def test_what_has_no_fingerprint_is_traced_every_time(project):
    project.edit("shop_env.py", "RENT = 3", "RENT = np.frompyfunc(lambda x: 3, 1, 1)")
    project.edit("shop_env.py", "- RENT", "- RENT(0)")
    assert project.outcome() == project.outcome()
    assert (project.traces, project.entries()) == (2, [])


def test_quick_traces_and_checks_leave_the_cache_alone(project, monkeypatch, compilations):
    project.outcome(has_opted_in=True)
    monkeypatch.setattr(trace_cache, "SLOW", np.inf)
    monkeypatch.setattr(trace_cache._Entries, "find", lambda _: sys.exit("it looked"))
    assert vecgpu.check(project.load().Shop).ok
    monkeypatch.setattr(trace_cache._Entries, "find", lambda _: None)
    project.outcome(price=5.0)
    assert len(project.entries()) == 1


def test_the_oldest_entries_make_way(project, monkeypatch):
    project.outcome(price=0.0)
    monkeypatch.setattr(trace_cache, "_MOST_BYTES", 2.5 * project.entries()[0].stat().st_size)
    for price in (1.0, 0.0, 2.0, 0.0):
        project.outcome(price=price)
    assert (project.traces, len(project.entries())) == (3, 2)


SCRIPT = """
import hashlib, sys
import vecgpu
from vecgpu.api.checking import kernel_engine_of
from vecgpu.kernel import recompile
from vecgpu.kernel.host import trace_cache
import shop_env

trace_cache.SLOW = 0
if sys.argv[1] == "warm":
    recompile.compile_env = lambda request: sys.exit("it was traced again")
made = [vecgpu.make_vec(x, 20) for x in (shop_env.Shop, "Blackjack-v1", "FrozenLake-v1")]
worlds = [vecgpu.make_parallel_vec(x, 20) for x in (shop_env.World, "mpe/simple_v3")]
for envs in made + worlds:
    text = kernel_engine_of(envs).recompiler.kernel.source.text
    print(hashlib.sha256(text.encode()).hexdigest())
for envs in made + [x.as_vector_env() for x in worlds]:
    print(envs.reset(seed=0), envs.action_space.seed(0))
    print([envs.step(envs.action_space.sample()) for _ in range(9)])
    print(envs.reset(seed=0, options={"only": "Python takes these"}))
"""
WORLD = """
import vecgpu


class World(vecgpu.MultiAgentEnv):
    def __init__(self):
        super().__init__(*(dict.fromkeys("abc", gym.spaces.Discrete(n)) for n in (99, 2)))

    def reset_world(self, options):
        self.total = 0

    def act(self, agent, action):
        self.total += 1

    def observe(self, agent):
        return self.total

    def reward(self, agent):
        return 1.0

    def info(self, agent):
        return {"late": self.total} if self.total > 3 else {}
"""


@pytest.mark.slow
def test_another_process_gets_the_same_kernels_and_results_without_tracing(project):
    project.edit("shop_env.py", "class Base", WORLD + "\n\nclass Base")

    def run(which, hash_seed):
        paths = os.pathsep.join([str(project.folder), *sys.path])
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONHASHSEED": hash_seed}
        command = [sys.executable, "-c", SCRIPT, which]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("cold", "1") == run("warm", "2")
