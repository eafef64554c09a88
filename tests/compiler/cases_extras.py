"""Rows for the rarer functions and arguments."""

from tests.compiler.cases_containers import MEMBERS, SOME, TALLY, changed
from tests.compiler.cases_numpy import effect
from tests.compiler.oracle import rows

_BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"
ORDERED = f"collections.OrderedDict({TALLY})"

SMALL = {
    "operator and integers": [
        *rows(";".join(f"operator.{x}(a, b)" for x in _BINARY.split()), "i8 i8", tame=True),
        *rows("operator.neg(a), operator.pos(a), operator.invert(a)", "i8[2]"),
        *rows("operator.matmul(a, a)", "i8[2]"),
        *rows("operator.attrgetter('T.size')(a)", "i8[2]"),
        *rows("(a // 2).bit_length(); (a // 2).bit_count()", "int"),
        *rows("math.isqrt(a); math.factorial(a % 23 - 1)", "int"),
        *rows("math.comb(a % 30 - 1, b % 30 - 1); math.lcm(a // 2, b // 2)", "int int"),
        *rows("math.comb(a, 2); math.isqrt(a); a.is_integer()", "float", "f64"),
        *rows("sum(range(a % 9 - 4, b % 9 - 4, c % 7 - 3))", "int int int"),
    ],
    "itertools": [
        *rows(
            "sum(itertools.islice(a.tolist(), b)); sum(itertools.islice(a, b, None, 2));"
            "sum(itertools.islice(a, b, 2)); sum(itertools.repeat(b % 9, b % 5 - 1));"
            "sum(itertools.islice(itertools.count(b % 9, 2), 1, 4));"
            "sum(itertools.islice(itertools.repeat(b % 9), 2));"
            "sum(itertools.takewhile(lambda x: x < b, a));"
            "tuple(itertools.accumulate(a, max, initial=b))",
            "i8[3] int",
        ),
        *rows(
            "tuple(itertools.accumulate(a)); tuple(itertools.pairwise(a));"
            "tuple(itertools.compress(a, a > 0)); functools.reduce(operator.sub, a, 1);"
            f"functools.reduce(operator.sub, {SOME}); statistics.median({SOME});"
            "tuple(itertools.starmap(max, zip(a, a[::-1])));"
            "tuple(itertools.chain.from_iterable([a, a[:1]]))",
            "i8[3]",
        ),
    ],
    "rarer containers": [
        *rows(
            "tuple(heapq.nsmallest(b, a)); tuple(heapq.nlargest(b, a, key=abs));"
            "tuple(collections.Counter(a.tolist()).most_common(b));"
            "a.tolist().index(0, b); tuple(a.tolist()).index(1, 1, b);"
            f"{MEMBERS}.isdisjoint([b]); len({MEMBERS}.symmetric_difference([b]));"
            f"(x := {TALLY} | {{1: b}}).get(2), x[1], len(x);"
            f"min((x * x for x in {MEMBERS} - {{1}}), default=b)",
            "i8[3] int",
        ),
        *rows(f"collections.Counter({SOME}).total(); {TALLY}.popitem()", "i8[3]"),
        *rows(
            changed(
                ORDERED,
                "x.move_to_end(b)",
                "x.popitem(last=b > 2)",
                result="len(x), list(x.items())[-1]",
            ),
            "i8[3] i64",
        ),
        *rows(changed(MEMBERS, "x.difference_update([b])", result="sum(sorted(x))"), "i8[3] int"),
        *rows(changed("collections.deque([b], 3)", "x.extendleft(a)"), "i8[3] i8"),
        *rows(
            changed("sorted(a)", "heapq.heapreplace(x, b)", "heapq.heappushpop(x, b)"), "i8[3] i8"
        ),
    ],
    "rarer numpy": [
        *rows("np.diff(a, prepend=0); np.diff(a, append=a[0]); np.gradient(a)", "f32[3]", "i8[3]"),
        *rows(
            "np.nanvar(a); np.nanstd(a); np.nanargmax(a); np.nanargmin(a); np.isposinf(a);"
            "np.isneginf(a); np.unique(a + 0, return_counts=True); np.trim_zeros(a);"
            "np.extract(a > 0, a); np.iterable(a), np.iterable(a[0])",
            "f32[4]",
            "i8[3]",
        ),
        *rows("np.percentile(a + 0, [25, 75]); np.histogram(a, 3, (-1, 2))", "f64[5]"),
        *rows("np.histogram(a, [-2, 0, 0, 3]); np.lexsort((a, a[::-1] % 2))", "i8[5]"),
        *rows("np.corrcoef(a, b)", "f64[2] f64[2]", tame=True),
        *rows("np.divmod(a, b); np.union1d(a, b); np.intersect1d(a, b)", "i8[3] i16[3]"),
        *rows("np.linspace(0, a, 3, dtype=int); np.linspace(a, 9, 3, dtype='f')", "f64", tame=True),
        *rows("np.fromiter((2 * x for x in a), float, 2)", "i8[3]", "i8[1]"),
        *effect("np.nan_to_num(a, copy=False); np.putmask(a, a > 0, 2)", "f32[3]"),
        *rows(
            "a.flatten('F'); a.flatten(order='C'); np.zeros(2, order='C') + a[0, 0];"
            "np.hsplit(a, 3); np.vsplit(a, 2); np.apply_along_axis(np.cumsum, 0, a);"
            "np.apply_along_axis(max, 1, a); np.lib.stride_tricks.sliding_window_view(a, 2, 1)",
            "i8[2,3]",
        ),
        *rows("a.diagonal(b); np.diag(a[::-1], b); np.diagonal(a, offset=b)", "i8[2,3] i16"),
    ],
}

LARGE = {"long lists": rows("len(x := np.argwhere(a > 0).tolist()), x[-1]", "i8[6,6]")}

INDIRECT = {"_approximate", "_fma", "_get", "_needs_characters", "_put", "leave_to_python_if"}
