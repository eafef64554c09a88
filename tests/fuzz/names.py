"""Random envs that keep lists of names, and dicts by name: `python -m tests.fuzz.names 0 100`."""

import random
import re
import sys
import warnings

import gymnasium as gym

import vecgpu
from tests.fuzz.judge import env_class
from tests.parity import assert_same, run_side_by_side

HEAD = """
import copy
from tests.compiler.toy import Toy

NAMES = ["ann", "bo", "cy", "di"]

def code(names):
    total = 0
    for name in names:
        total = (total * 5 + NAMES.index(name) + 1) % 10007
    return total

class Env(Toy):
    def __init__(self):
        self.p, self.q, self.d, self.e = [], [], {}, {}

    def start(self):
        self.p, self.t = NAMES[:], 0
        self.q = %s
        self.d, self.e = dict.fromkeys(self.p, 0), %s

    def play(self, a):
        self.t = (self.t * 7 + a + 3) % 101
        t, x = self.t, NAMES[self.t % 4]
"""
TAIL = """
        own = {name: float(v) for name, v in self.e.items()}
        values = [v for _, v in self.d.items()]
        report = {"p": code(self.p), "q": code(self.q), "d": code(self.d), "e": code(self.e)}
        return {**report, "sum": float(sum(values)), "t": t, "own": own}
"""
# L and M are lists, D and E dicts, and K a name.
STATEMENTS = """
if K in L: L.remove(K)
if x in L: L.remove(x)
if K not in L: L.append(K)
if len(L) < 6: L.append(x)
if L: x = L.pop(t % len(L))
if L: x = L[t % len(L)]
if L: del L[0]
if x in L: t += L.index(x)
L = [n for n in M if n != x]
L = [n for n in NAMES if (t + len(n)) % 3]
L = [n for n in D if D[n] < 5]
L = [n for n in reversed(M) if n in D]
L = M
L = M[:]
L = []
L = sorted(D)
L, M = copy.deepcopy((L, M))
L.clear()
L.reverse()
D[K] = t % 7
D[x] = t % 3 or 0.5
D.pop(K, None)
t += int(D.pop(x, 1))
t += int(D.get(K, 2) + D.setdefault(x, 1))
if D: D.popitem()
D = {n: i for i, n in enumerate(L)}
D = {n: v for n, v in E.items() if v != t % 3}
D = dict(zip(L, range(9)))
D = dict(E)
D = {**E, K: 1}
D = {}
D.update(E.copy())
t += D == E
t += L == M
for n in L: D[n] = (D.get(n, 0) + 1) % 9
for n in D: D[n] = (D[n] + t) % 5
for n in list(D): D.pop(n) if D[n] > 2 else None
for n in L: L.remove(n) if len(n) == t % 4 else None
for n in NAMES: D.update({n: 1}) if n in L else None
""".strip().splitlines()


def source_for(seed):
    rng = random.Random(seed)

    def statement():
        lists, dicts = rng.sample(["self.p", "self.q"], 2), rng.sample(["self.d", "self.e"], 2)
        words = dict(zip("LMDE", lists + dicts, strict=True))
        words["K"] = repr(rng.choice(["ann", "bo", "cy", "di"]))
        line = re.sub(r"\b[LMDEK]\b", lambda x: words[x[0]], rng.choice(STATEMENTS))
        condition = rng.choice(["True", f"a == {rng.randrange(6)}", f"t % {rng.randint(2, 5)}"])
        return f"        if {condition}:\n            {line}\n"

    starts = rng.choice(["self.p", "[]", "NAMES[::-1]"]), rng.choice(["{}", "{'bo': 1}"])
    head = HEAD.replace("%s", starts[0], 1).replace("%s", starts[1], 1)
    return head + "".join(statement() for _ in range(rng.randint(3, 7))) + TAIL


def outcome_of(seed):
    """Raises on a difference. Otherwise it gives the mode in which the env ran."""
    cls = env_class(source_for(seed))
    theirs = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(cls(), 13)] * 19)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with vecgpu.make_vec(cls, 19, max_episode_steps=13) as ours:
            run_side_by_side(ours, theirs, 20)
            for envs in (ours, theirs):  # to Python and back, in an order that is new
                envs.set_attr("d", [{"di": 1, "ann": 2.5} for _ in range(19)])
            for name in ("p", "q", "e") * 3:
                actions = theirs.action_space.sample()
                assert_same(ours.step(actions), theirs.step(actions))
                assert repr(ours.get_attr(name)) == repr(theirs.get_attr(name))
            mode = ours.vectorization_mode
    reasons = [str(x.message).splitlines()[-1] for x in caught]
    assert not any("compiler failed" in x or "not match" in x for x in reasons), reasons
    return mode


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, outcome_of(seed), flush=True)
