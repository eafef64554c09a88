"""The source of a random env, from a seed."""

import random
import re
from contextlib import contextmanager
from functools import cache
from textwrap import indent

from tests.fuzz import grammar

_HOLE = re.compile(r"\$(:[a-z]+|\+[a-z]|[a-z_]|[A-Z]2?)")
_ALWAYS = "ifnbk:"
# A program takes a few of these groups, so that it uses each often enough for them to interact.
_GROUPS = (
    *"oztprceexxlq",
    *(
        "vm",
        "vwm",
        "vwm",
        "vmu",
        "vgm",
        "whm",
        "vwghmu",
        "va",
        "va",
        "ej",
        "ej",
        "lty",
        "sl",
        "dl",
        "lvmu",
    ),
)

_RESET = "reset(self, *, seed=None, options=None)"
_UNPACKING = (
    "a, b, info = int(action[0][0]), action[0][1], {}",
    "x, y = float(action[1][0]), action[1][1]",
)
_OUTCOME = "return self.observe(), $F, $I & 7 == 3, False, info"
_OBSERVATIONS = ("np.array([$F, $I], np.float32)", "$V[:2].astype(np.float32)")


def source_for(seed):
    return _Writer(seed).module()


def source_with(setup, step):
    """An env like the random ones, with given bodies for `__init__` and `step`."""
    seen = "return np.zeros(2, np.float32)"
    methods = {
        "__init__(self)": [setup],
        _RESET: ["super().reset(seed=seed)", seen + ", {}"],
        "step(self, action)": [*_UNPACKING, step, seen + ", 0.0, False, False, info"],
    }
    return _module(methods, 3, 2)


def _module(methods, length, rows):
    lines = [
        "action_space = gym.spaces.Tuple(",
        "\t[gym.spaces.MultiDiscrete([12, 9], start=[0, -3]), gym.spaces.Box(-3, 3, (2,))]",
        ")",
        "observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))",
        *(f"def {head}:\n" + indent("\n".join(body), "\t") for head, body in methods.items()),
    ]
    text = "class Env(gym.Env):\n" + indent("\n".join(lines), "\t") + "\n"
    return grammar.HEADER.format(length=length, rows=rows) + text.expandtabs(4)


@cache
def _needs(template):
    """The kinds that a template mentions, and those of which it needs a variable."""
    holes = [hole.lstrip("+")[0] for hole in _HOLE.findall(template) if hole != "_"]
    return {x.lower() for x in holes}, {x.lower() for x in holes if x.isupper()}


class _Writer:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.kinds = set(_ALWAYS).union(
            *rng.sample(_GROUPS, rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3]))
        )
        # Some programs have plain expressions, and spend their size on branches, loops and jumps.
        self.is_knotty = rng.random() < 0.25
        self.words = grammar.WORDS | {
            name: rng.choices(types, k=2) for name, types in grammar.TYPES.items()
        }
        self.variables = []  # (kind, name) of everything in scope
        self.read_only = {"a"}
        self.calls = []  # templates that call the helper methods written so far
        self.names = 0
        self.exit = self.statements_left = None
        self.has_info = self.is_in_loop = False

    def module(self):
        rng = self.random
        length, rows = rng.choice([(2, 2), (3, 2), (3, 3), (4, 3), (5, 2), (9, 4), (35, 2)])
        stored = sorted(self.kinds & grammar.CONSTANTS.keys() - set("ifb"))
        early, late = [], ["self.last = None"]
        for kind in [
            "i",
            "f",
            *rng.choices("ifb", k=2),
            *stored,
            *rng.sample(stored, len(stored) // 3),
        ]:
            name = f"self.{self.new_name(kind)}"
            rng.choice([early, late, late, late]).append(f"{name} = {self.constant(kind)}")
            self.variables.append((kind, name))
        methods = {"__init__(self)": early or ["pass"]}
        methods["observe(self)"] = ["return " + self.fill(self.choose(_OBSERVATIONS), 1)]
        for name in ("first", "second")[: rng.choice([0, 0, 0, 0, 0, 0, 1, 1, 2])]:
            kind = rng.choice(sorted(self.kinds & set("ifvwl")))
            with self.scope((kind, "given"), ("i", "a")):
                methods[f"{name}(self, given, a=1)"] = self.body(2, f"return ${kind}")
            self.calls.append((kind, f"self.{name}(${kind}, a=$i)"))
        with self.scope():
            start = self.body(rng.choice([0, 0, 0, 0, 1]), "return self.observe(), {}")
        methods[_RESET] = [
            "super().reset(seed=seed)",
            *late,
            *start,
        ]
        self.has_info = True
        self.variables += [("i", "a"), ("i", "b"), ("f", "x"), ("f", "y")] * 2
        methods["step(self, action)"] = [
            *_UNPACKING,
            *(
                self.fill(grammar.STIRS[kind], 0)
                for kind in sorted(self.kinds & grammar.STIRS.keys())
            ),
            *self.body(rng.randint(2, 5) + 3 * self.is_knotty, _OUTCOME),
        ]
        return _module(methods, length, rows)

    @contextmanager
    def scope(self, *variables):
        outer = self.variables
        self.variables = [*outer, *variables]
        yield
        self.variables = outer

    def new_name(self, kind):
        self.names += 1
        return f"{kind}{self.names}"

    def body(self, size, exit):
        self.exit, self.statements_left, lines = exit, size, []
        known = len(self.variables)
        while self.statements_left > 0:
            lines.append(self.statement(nesting=0))
        # State is compared with its types, so this is how the locals are seen.
        seen = [(k, name) for k, name in self.variables[known:] if k in grammar.CONSTANTS]
        if seen and self.has_info:
            kept = (x if k == "i" else grammar.KEPT.get(k, "{}").format(x) for k, x in seen[-3:])
            lines.append(f"self.last = {', '.join(kept)}")
        return [*lines, self.fill(exit, 1)]

    def block(self, nesting):
        with self.scope():
            return "\n".join(self.statement(nesting) for _ in range(self.random.choice([1, 1, 2])))

    def statement(self, nesting):
        self.statements_left -= 1
        roll = self.random.random()
        if (
            self.random.random() < (0.6 if self.is_knotty else 0.3)
            and nesting < 3
            and self.statements_left > 0
        ):
            template = self.choose(grammar.COMPOUNDS)
        elif roll < 0.1 and self.has_info:
            template = self.choose(grammar.INFOS)
        elif roll < 0.62:
            template = self.choose(grammar.STATEMENTS)
        else:
            return self.assignment(is_new=roll < (0.65 if nesting else 0.8))
        return self.expand(template, nesting)

    def assignment(self, is_new):
        rng = self.random
        kind, name = rng.choice([x for x in self.variables if x[0] in grammar.CONSTANTS])
        value = self.expression(kind, 2, is_compound=True)
        if is_new or name in self.read_only:
            self.variables.append((kind, name := self.new_name(kind)))
        elif rng.random() < 0.8:
            value = grammar.KEPT.get(kind, "{}").format(value)
        return f"{name} = {value}"

    def expand(self, template, nesting):
        """A statement's lines. What its head binds is in scope only in its blocks."""
        lines, chosen, outer = [], {}, list(self.variables)
        for line in template.splitlines():
            text = line.lstrip("\t")
            margin = line.removesuffix(text)
            if line == "else:":  # a loop may not have bound its variable
                self.variables = list(outer)
            if text == "...":
                text = self.block(nesting + 1)
            elif text == "LOOP":
                text = self.loop_body(nesting + 1)
            elif text == "JUMP":
                jumps = ["break", "continue"] * 2 * self.is_in_loop
                text = self.fill(self.random.choice([*jumps, self.exit]), 0)
            elif text == "RISK":
                text = self.expand(self.choose(grammar.RISKS), nesting + 1)
            else:
                text = self.fill(self.exit if text == "RETURN" else text, 1, chosen)
            lines.append(indent(text, margin))
            if text.startswith("def "):  # it must not call itself
                outer.append(self.variables.pop())
        if "\t" in template:
            self.variables = outer
        return "\n".join(lines)

    def loop_body(self, nesting):
        was_in_loop, self.is_in_loop = self.is_in_loop, True
        parts = [self.block(nesting)]
        self.is_in_loop = was_in_loop
        for jump in ("break", "continue"):
            if self.random.random() < 0.35:
                text = self.expand(f"if $b:\n\t{jump}", nesting)
                parts.insert(self.random.randint(0, len(parts)), text)
        return "\n".join(parts)

    def choose(self, templates):
        """One that the program has the means for, and more often one about its special kinds."""
        at_hand = {kind for kind, name in self.variables if name not in self.read_only}
        needs = {x: _needs(x) for x in templates}
        usable = [
            x for x, (kinds, held) in needs.items() if kinds <= self.kinds and held <= at_hand
        ]
        weights = [1 if needs[x][0] <= set(_ALWAYS) else 3 for x in usable]
        return self.random.choices(usable, weights)[0] if usable else None

    def constant(self, kind):
        return self.fill(self.random.choice(grammar.CONSTANTS[kind]), 0)

    def expression(self, kind, depth, is_compound=False):
        rng = self.random
        names = [name for own, name in self.variables if own == kind]
        if kind == "x":
            return "self.np_random"
        if kind in "nk":
            return self.fill(rng.choice(grammar.EXPRESSIONS[kind]), depth)
        if kind == "b" and rng.random() < (0.9 if self.is_knotty else 0.35):
            return f"bool{self.fill(rng.choice(grammar.PLAIN_CONDITIONS), 0)}"
        depth -= self.is_knotty
        if kind == "b" and depth >= 0 and rng.random() < 0.85:
            is_compound = True  # a constant condition would leave nothing to compile
        if is_compound or (depth > 0 and rng.random() < 0.6) or (kind == "u" and not names):
            calls = [call for own, call in self.calls if own == kind] * 6
            choices = (
                ["$V[$m]", "$V[$k:]"] if kind == "u" and depth < 0 else grammar.EXPRESSIONS[kind]
            )
            if template := self.choose([*choices, *calls]):
                return self.fill(template, depth - 1)
        if names and (kind == "u" or rng.random() < 0.88):
            return rng.choice(names)
        return self.constant(kind)

    def fill(self, template, depth, chosen=None):
        chosen, bound = {} if chosen is None else chosen, []

        def filled(match):
            hole = match[1]
            if hole.startswith(":"):
                return self.random.choice(self.words[hole[1:]])
            if hole.startswith("+"):
                chosen["_"] = self.new_name(hole[1])
                bound.append((hole[1], chosen["_"]))
            elif hole.islower():
                return self.expression(hole, depth)
            elif hole not in chosen:
                names = [name for kind, name in self.variables if kind == hole[0].lower()]
                chosen[hole] = self.random.choice([x for x in names if x not in self.read_only])
            return chosen["_" if hole.startswith("+") else hole]

        text = _HOLE.sub(filled, template)
        self.variables += [x for x in bound if x[0] != "k"]
        return text
