"""Branches, loops, exceptions and calls do what they do in Python."""

import enum
import functools
import math

import numpy as np
import pytest

from tests.compiler.toy import Toy, assert_matches, refusal


class Branches(Toy):
    def start(self):
        self.x = 0

    def sign(self, x):
        if x > 2:
            return 1
        elif x < 0:
            return -1.5
        return None

    def play(self, a):
        self.x += a - 2
        sign = self.sign(self.x)
        if sign is None:
            return {"early": True}
        if ((twice := 2 * a) > 4 and not 0 < self.x <= 6) or a == 0:
            self.x //= 2
        match a:
            case 0:
                picked = 10
            case 1 | 2 if self.x > 3:
                picked = 20
            case other:
                picked = -other
        match (a % 2, sign):
            case (0, None) | (1, 1):
                picked += 1
            case (odd, -1.5):
                picked += odd
        return {"sign": float(sign), "twice": twice, "or": self.x or a, "picked": picked}


class Loops(Toy):
    def play(self, a):
        total = found = 0
        for i in range(a):
            if i == 1:
                continue
            for j in range(i, 7, 2):
                if i * j > 12:
                    break
                total += j
            else:
                total += 100
        n, rounds = 3 + 5 * a, 0
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            rounds += 1
            if rounds == 100:
                break
        else:
            found = rounds
        p, q = 0, 1
        for _ in range(40 + a):
            p, q = q, p + q
        while True:
            a += 3
            if a > 9:
                break
        return {"total": total, "found": found, "fibonacci": p, "a": a, "first": self.first(a)}

    def first(self, a):
        for k, weight in enumerate((3, 11.5, 7, 12)):
            if weight > a:
                return k
        return -1


class TypesInLoops(Toy):
    def play(self, a):
        x, best, pair = 1, None, (0, 0)
        for i in range(a):
            x = x * np.float32(1.1) if i == 2 else x / 3 if i else x + 1
            if best is None or i % 3 > best:
                best = i % 3
            pair = pair[1], x
        self.x, self.best, self.pair = x, best, pair
        row = np.ones(3) if a % 2 else np.ones(3, np.float32)
        for i, item in enumerate(row):
            row[(i + 1) % 3] += item
        return {"x": float(x), "row": row.astype(float)}


class TooFar(ValueError):
    pass


class Exceptions(Toy):
    def check(self, a):
        if a == 4:
            raise TooFar(f"{a} is too far")
        assert a != 5
        return [1, 2, 3][a] / a

    def play(self, a):
        steps = 0
        try:
            try:
                steps += 1
                value = self.check(a)
                steps += 10
            except (IndexError, KeyError):
                value = -1.0
            except ZeroDivisionError:
                raise
            else:
                steps += 100
        except ValueError as error:
            value = -2.0 if isinstance(error, TooFar) else -2.5
        except Exception:
            value = -3.0
        for i in range(a):
            try:
                steps += math.sqrt(2 - i) > 0
            except ValueError:
                break
        return {"value": value, "steps": steps}


class Counted(Exception):
    def __init__(self, env, a):
        env.made += 1
        self.ratio = 6 // a
        super().__init__(f"{self.ratio} is too much")


def firsts(a):
    yield 1
    yield next(x for x in range(3) if x > a)


class ExceptionDetails(Toy):
    def start(self):
        self.made = 0

    def cause(self, a):
        self.made += 10
        return KeyError(1 // (a - 1))

    def expected(self):
        self.made += 100
        return IndexError

    def play(self, a):
        found = {}
        try:
            raise Counted(self, a) from self.cause(a)
        except (Counted, ZeroDivisionError) as error:
            found["counted"] = isinstance(error, Counted)
        kind, error = KeyError, None
        try:
            try:
                kind = ZeroDivisionError
                found["item"] = (1, 2, 3, 4)[a] // a
            except kind as error:
                raise TooFar("text") from error
            except self.expected():
                raise TooFar from None
        except TooFar:
            pass
        try:
            found["is_unset"] = error is not None
        except UnboundLocalError:
            found["is_unset"] = True
        for at, items in enumerate((firsts(a), (next(iter([1] * (a % 2))) for _ in "x"))):
            try:
                for item in items:
                    found[f"item{at}"] = next(x for x in (item, 0) if x > 0 and a != 1)
            except (RuntimeError, StopIteration) as stop:
                found[f"stop{at}"] = isinstance(stop, RuntimeError)
        # An array of two has no truth value.
        match (a % 2, 7 if a % 2 else np.ones(2)):
            case (0, _) | (_, 8):
                found["match"] = 0
            case (1, 7):
                found["match"] = 1
        match (a % 2, 7 if a % 2 else np.ones(2)):
            case (1, 7):
                found["match"] += 2
        return found


def scaled(x, factor=2, *more, offset=0.5, **named):
    return x * factor + sum(more) + offset + named.get("bonus", 0)


def logged(method):
    @functools.wraps(method)
    def wrapper(self, *args):
        self.calls += 1
        return method(self, *args)

    return wrapper


class Parent(Toy):
    GAIN = 3

    def start(self):
        self.calls, self._level, self.__secret = 0, 0.0, 1

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        self._level = min(value, 9.0)

    @staticmethod
    def half(x):
        return x / 2

    @classmethod
    def gain(cls):
        return cls.GAIN

    def play(self, a):
        self.__secret += a
        return {"secret": self.__secret}


class Calls(Parent):
    GAIN = 5

    @logged
    def play(self, a):
        def shifted(x):
            return x + shift

        shift = a
        before = shifted(1)
        shift = -a
        self.level += self.half(a)
        operation = (lambda x: x + 1) if a % 2 else shifted
        first, *rest = (a, 1, 2)
        return {
            **super().play(a),
            "closure": before * operation(2) + first * len(rest),
            "arguments": scaled(a) + scaled(a, 3, *rest, offset=1, **{"bonus": self.gain()}),
            "level": self.level,
            "calls": self.calls,
        }


class Comprehensions(Toy):
    def play(self, a):
        i = 7
        table = [[i * j + a for i in range(3)] for j in range(3) if j != 1]
        return {
            "flat": np.array([x for row in table for x in row]),
            "any": any(x > 6 for x in table[1]),
            "all": all(6 // x for x in (a + 7, 0)),
            "count": sum(1 for x in table[1] if x % 3),
            "outer": i,
            **{f"key{k}": k * a for k in range(2)},
        }


LIMIT = 5


class Names(Toy):
    def play(self, a):
        subject = rule = late = None

        def rebind():
            nonlocal subject, rule
            if LIMIT < 0:
                nonlocal late
            late = a

            def rule():
                return 2

            match a:
                case subject:
                    pass

        rebind()
        try:
            twice = scaled(a, offset=1, **{"offset": 2})
        except TypeError:
            twice = -1
        return {
            "nonlocal": np.array([subject, rule(), late]),
            "global": LIMIT + len({LIMIT % 2 for LIMIT in range(a % 3)}),
            "twice": twice,
            "key": isinstance(next(iter({1: a} if a % 2 else {True: a})), bool),
        }


class Mode(enum.Enum):
    IDLE = 0
    BUSY = 1
    DONE = 2


class Move(enum.IntEnum):
    LEFT = 0
    RIGHT = 1


class Tags(Toy):
    NEXT = {"red": "green", "green": "amber", "amber": "red"}

    def start(self):
        self.light, self.mode = "red", Mode.IDLE

    def play(self, a):
        if a == Move.RIGHT or self.mode is Mode.DONE:
            self.light = self.NEXT[self.light]
        if self.light in ("red", "amber"):
            self.mode = Mode(a % 3)
        return {
            "go": self.light == "green",
            "mode": self.mode.value,
            "busy": self.mode == Mode.BUSY,
            "move": Move(a % 2) + 1,
            "length": len(self.light.upper()),
        }


@pytest.mark.parametrize(
    "env",
    [
        Branches,
        Loops,
        TypesInLoops,
        Exceptions,
        ExceptionDetails,
        Calls,
        Comprehensions,
        Names,
        Tags,
    ],
)
def test_equals_python(env):
    assert_matches(env)


class Recursive(Toy):
    def play(self, a):
        return {"x": self.play(a - 1) if a else 0}  # here


class Managed(Toy):
    def play(self, a):
        with np.errstate(all="raise"):  # here
            return {"x": 1 / np.float64(a)}


class Lenient(enum.Enum):
    ONLY = 0

    @classmethod
    def _missing_(cls, value):
        return cls.ONLY


class Defaulting(Toy):
    def play(self, a):
        return {"x": Lenient(a).value}  # here


class DeclaresGlobal(Toy):
    def play(self, a):
        if self.render_mode:
            global LIMIT
        LIMIT = a  # here


class TestsWhatWasLost(Toy):
    def play(self, a):
        rule = None
        for i in range(a):
            rule = (lambda: 1) if i % 2 else None
        return {"x": rule is None}  # here


class KeepsASlice(Toy):
    def play(self, a):
        kept, total = [np.zeros(2)], 0.0
        for i in range(a):  # here
            total += kept[0].sum()
            kept[0] = (np.arange(5.0) + i)[:a]
        return {"x": total}


class KeepsAMethod(Toy):
    def play(self, a):
        kept, total = {"sum": None}, 0
        for i in range(a):  # here
            total += kept["sum"]() if kept["sum"] is not None else 0
            kept["sum"] = (np.arange(3) + i).sum
        return {"x": total}


class TestsText(Toy):
    def play(self, a):
        return {"x": (f"{a}" == "3") is True}  # here


class StopsAMap(Toy):
    def play(self, a):
        def first(n):
            return next(iter(range(n)))  # here

        return {"x": sum(map(first, (1, a, 1)))}


class Stamped(Exception):
    def __init__(self, text):
        super().__init__(text, id(self))  # here


class CatchesStamped(Toy):
    def play(self, a):
        try:
            raise Stamped("text")
        except Stamped:
            return {}


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (Recursive, "cannot recurse"),
        (Managed, "`with`"),
        (Defaulting, "_missing_"),
        (DeclaresGlobal, "own state"),
        (TestsWhatWasLost, "cannot outlive"),
        (KeepsASlice, "from one round"),
        (KeepsAMethod, "from one round"),
        (TestsText, "built at run time"),
        (StopsAMap, "StopIteration"),
        (CatchesStamped, "`id`"),
    ],
)
def test_what_is_outside_the_subset_is_refused(env, reason):
    assert reason in refusal(env)


class Speed(float, enum.Enum):
    SLOW = 0.5


class Shift(tuple, enum.Enum):
    UP = 0, 1


class Heading(enum.IntEnum):
    NORTH, EAST, SOUTH, WEST = range(4)

    def __add__(self, turns):
        return Heading((self.value + turns) % 4)

    def __eq__(self, other):
        return self.value == other % 4

    __radd__ = __iadd__ = __add__
    __hash__ = int.__hash__


def turned_in_place(heading):
    heading += 1
    return heading


ENUM_OPERATORS = {
    "`float`": lambda a: a / 2 == Speed.SLOW,  # here
    "`tuple`": lambda a: {Shift.UP: 1}.get((a, 1), 0),  # here
    "`__add__`": lambda a: Heading.WEST + a,  # here
    "`__radd__`": lambda a: a + Heading.WEST,  # here
    "`__iadd__`": lambda a: turned_in_place(Heading.WEST),  # here
    "`__eq__`": lambda a: a in (Heading.EAST, 2, 3),  # here
}


@pytest.mark.parametrize("reason", ENUM_OPERATORS)
def test_an_enums_own_operator_is_never_passed_over(reason):
    function = ENUM_OPERATORS[reason]

    class Operates(Toy):
        def play(self, a):
            return {"x": int(function(a))}

    assert reason in refusal(Operates)


class ChosenOptions(Toy):
    def play(self, a):
        options = (None if a % 2 else np.float32, "left" if a > 2 else "right")
        is_real = options[0] is None and np.array([a], options[0]).dtype.kind == "f"
        at = np.searchsorted(np.arange(6), a, options[1]) if options[1] == "left" else -1
        return {"is_real": is_real, "at": at}


def test_an_option_that_a_branch_has_settled_counts_as_known():
    assert_matches(ChosenOptions)


class SometimesSized(Toy):
    def play(self, a):
        return {"x": np.sum(self.np_random.uniform(0, 1, None if a else 2))}  # here


def test_a_size_that_is_sometimes_none_is_refused():
    assert "size is None" in refusal(SometimesSized)


class TriesSignatures(Toy):
    def play(self, a):
        total = 0
        for rule in (lambda x: x + 1, lambda x, y: x * y):
            try:
                total += rule(a, 3)
            except TypeError:
                total -= rule(a)
        return {"total": total}


def test_a_call_with_the_wrong_arguments_can_be_caught():
    assert_matches(TriesSignatures)
