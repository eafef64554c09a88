"""Effects: some are dropped, some need consent, and none runs once at compile time."""

import datetime
import itertools
import logging
import os
import warnings

import gymnasium
import numpy as np
import pytest

import vecgpu
from tests.compiler.toy import Toy, refusal

LOGGER = logging.getLogger(__name__)
COUNTER = itertools.count()


class Warns(Toy):
    def play(self, a):
        if a == 5:
            warnings.warn(f"{a} is large", stacklevel=1)
            gymnasium.logger.warn("it is " + str(a))
            gymnasium.logger.deprecation("it is %s" % a)  # noqa: UP031


def test_warnings_are_dropped_without_consent_and_listed():
    with vecgpu.make_vec(Warns, 2) as envs, warnings.catch_warnings():
        warnings.simplefilter("error")
        assert envs.vectorization_mode == "kernel"
        envs.reset()
        envs.step([5, 5])
    assert str(vecgpu.check(Warns)).count("this warning is dropped") == 3


class Prints(Toy):
    def start(self):
        self.count = 0

    def bump(self):
        self.count += 1

    def play(self, a):
        print(self.bump(), f"{a:3d}", repr(a), format(a, "x"), str.format("{}", a))  # here


class Logs(Toy):
    def play(self, a):
        LOGGER.warning("%d", a)  # here
        LOGGER.debug("a"), LOGGER.info("a"), LOGGER.error("a"), LOGGER.critical("a")
        logging.debug("a"), logging.info("a"), logging.warning("a"), logging.error("a")
        logging.critical("a"), logging.log(50, "a"), LOGGER.log(50, "a")


class Draws(Toy):
    def play(self, a):
        return {"x": np.random.rand()}  # here


class Samples(Toy):
    def play(self, a):
        return {"x": self.action_space.sample()}  # here


@pytest.mark.parametrize(
    ("env", "change"),
    [
        (Prints, "`print` is dropped"),
        (Logs, "logging is dropped"),
    ],
)
def test_without_consent_the_warning_says_what_would_change(env, change):
    message = refusal(env, mode=None)
    assert change in message and 'vectorization_mode="kernel"' in message


@pytest.mark.parametrize("env", [Draws, Samples])
def test_with_consent_a_shared_generator_is_replaced_and_listed(env):
    with vecgpu.make_vec(env, 2, "kernel") as envs:
        program = envs._engine.recompiler.kernel.program
    assert not program.in_order and any("own stream" in note for note in program.notes)


class PrintsAndLogs(Prints, Logs):
    def play(self, a):
        Prints.play(self, a)
        Logs.play(self, a)


def test_with_consent_output_is_dropped_but_its_arguments_run(capfd, caplog):
    with vecgpu.make_vec(PrintsAndLogs, 2, "kernel") as envs:
        envs.reset()
        envs.step([1, 2])
        assert envs.get_attr("count") == (1, 1)
    assert not capfd.readouterr().out and not caplog.records


IMPURE = {
    "date": lambda: datetime.datetime.now().second,  # here
    "iterator": lambda: next(COUNTER),  # here
    "iteration": lambda: sum(x for x, _ in zip(COUNTER, "ab", strict=False)),  # here
    "file": lambda: len(open(__file__).read()),  # noqa: SIM115  # here
    "environment": lambda: len(os.environ["PATH"]),  # here
    "process": lambda: os.getpid(),  # here
}


@pytest.mark.parametrize("name", IMPURE)
def test_an_impure_call_is_refused_and_not_run(name):
    function = IMPURE[name]

    class Impure(Toy):
        def play(self, a):
            return {"x": function()}

    before = repr(COUNTER)
    refusal(Impure)
    assert repr(COUNTER) == before
