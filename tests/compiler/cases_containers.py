"""Rows for containers and iterators. `tuple` makes a run-time length part of the outcome."""

from tests.compiler.oracle import rows


def changed(start, *changes, result="tuple(x)"):
    """Each change to `x`, with its own result."""
    return ";".join(f"(x := {start}, {change}, {result})[1:]" for change in changes)


SOME = "[v for v in a.tolist() if v > 0]"
MEMBERS = "{v % 4 for v in a.tolist()}"
TALLY = "{v % 3: v for v in a.tolist()}"
LIST_CHANGES = ("x.pop(b)", "x.insert(b, 9)", "x.remove(b)", "x.index(b)", "x.count(b)")

EITHER = "(a if c else np.int64(a))"

SMALL = {
    "ints of either type": rows(
        f"{EITHER} + b; b - {EITHER}; {EITHER} * (np.int64(b) if b % 2 else b); {EITHER} // 3;"
        f"{EITHER} % 3; {EITHER} <= b; {EITHER} != np.int64(b); not {EITHER} % 3",
        "int int bool",
    ),
    "fixed containers": [
        *rows(changed("[3, a, -1]", *LIST_CHANGES, "x.reverse()"), "int int", tame=True),
        *rows(
            changed(
                "collections.deque([a, 1], 2)",
                *(
                    "x.append(5)",
                    "x.appendleft(5)",
                    "x.popleft()",
                    "x.pop()",
                    "x.extend((7, 8, 9))",
                ),
                *("x.clear()", "x.copy()[0]", "x.maxlen", "x.reverse()", "x.rotate(1)"),
                *("x.index(1)", "x.count(1)", "x.remove(1)"),
            ),
            "int",
            tame=True,
        ),
        *rows("(1, 2, 1).index(a); (1, 2, 1).count(a); a in {1, None}; a in range(-1, 3)", "int"),
        *rows("dict.fromkeys('ab', a); len(collections.OrderedDict.fromkeys([2, a, 2]))", "int"),
        *rows("range(3, 30, 4)[a]; ord('abc'[a]); 'abc'[a] == 'cba'[a]; 'ab'[a] in 'bc'", "int"),
        *rows(
            "min(a, key=abs); max(a, key=lambda v: v % 3); math.prod(a); next(iter(a));"
            "next((v for v in a if v > 2), None); next(v for v in a if v > 2);"
            "min((v for v in a if v > 2), default=0.5); max(v for v in a if v > 2);"
            "list(map(lambda u, v: u - v, a, a[1:])); sum(filter(None, a));"
            "max(enumerate(a), key=operator.itemgetter(1)); list(itertools.chain(a, (1,)));"
            "list(itertools.product(a[:2], repeat=2)); list(itertools.combinations(a, 2));"
            "list(itertools.permutations(a[:2])); collections.OrderedDict([('k', a[0])])['k'];"
            "sum(i * int(v) for i, v in enumerate(v for v in a if v > 0));"
            "copy.deepcopy({'k': [a, (1, a[0])]})",
            "i8[3]",
        ),
    ],
}

LARGE = {
    "lists of varying length": [
        *rows(
            changed(SOME, *LIST_CHANGES, "x.reverse()", "x.sort(reverse=True)", "x.extend(x)"),
            "i8[3] i8",
        ),
        *rows(
            ";".join(
                use.format(SOME)
                for use in (
                    *("{}[b]", "tuple({}[b:])", "tuple({}[:b:-2])", "tuple({}[-2:])", "b in {}"),
                    *("sum({})", "min({})", "np.array({})", "{} == [1, 2]", "tuple([0.5] + {})"),
                    *("sum({} * b)", "tuple(reversed({}))", "tuple(zip({}, a))", "not {}"),
                    "tuple(sorted({}, key=lambda v: v % 2))",
                )
            ),
            "i8[4] i8",
        ),
    ],
    "heaps and sorted lists": [
        *rows(
            changed(
                SOME,
                "heapq.heapify(x)",
                "heapq.heappush(x, float(b))",
                "heapq.heappop(x)",
                "bisect.insort(x, b)",
            )
            + "; bisect.bisect_left(a, b); bisect.bisect(a, b)",
            "i8[5] i8",
        ),
    ],
    "sets and dicts of varying length": [
        *rows(
            changed(
                MEMBERS,
                *("x.add(b)", "x.discard(b)", "x.remove(b)", "x.update([b, 7])", "x.clear()"),
                *("len(x.union([b]))", "len(x.intersection([b, 1]))", "len(x.difference([b]))"),
                *("x.issubset([b, 0, 1])", "x.issuperset([b])", "x == {b, 0}", "max(x.copy())"),
                *("any(v > b for v in x)", "min(abs(v - 2) for v in x)", "sum(1 for v in x if v)"),
                result="(len(x), b in x, 1 in x)",
            ),
            "i8[3] i8",
        ),
        *rows(
            changed(
                TALLY,
                *("x[b]", "x.get(b)", "x.pop(b)", "x.pop(b, None)", "x.setdefault(b, 9)"),
                "x.clear()",
                result="(len(x), sum(x.values()), next(iter(x), None))",
            ),
            "i8[3] i8",
        ),
        *rows(
            "{1: b, 2: 0} != {2: 0, 1: a[0]}; len(set(a)); collections.defaultdict(float)[b];"
            "(x := collections.Counter(a), x.update([b, 1]), x[1], x[b], len(x))[2:]",
            "i8[3] i8",
        ),
    ],
}

CALLED_IN = ("test_containers.py", "test_sparse.py")
# PettingZoo's wrappers call these.
INDIRECT = {"warn_action_out_of_bound", "warn_on_illegal_move"}
INDIRECT |= {"warn_step_after_terminated_truncated", "one_number", "to_numbers"}
