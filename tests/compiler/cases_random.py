"""Rows for the distributions, choices and shuffles of each class of generator."""

from functools import partial

from tests.compiler.cases import each
from tests.compiler.oracle import rows


def then_draw(expressions, *signatures, **options):
    """The draw that follows shows that the stream is where NumPy leaves it."""
    found = rows(expressions, *signatures, **options)
    return [row._replace(expression=f"{row.expression}, rng.integers(2**30)") for row in found]


def with_twister(kind, expressions, *signatures, **options):
    """The same, with `r` for a generator of this class."""
    around = f"((r := {kind}(int(rng.integers(2**32)))).random(), {{}}, r.random())"
    found = rows(expressions, *signatures, **options)
    return [row._replace(expression=around.format(row.expression)) for row in found]


legacy = partial(with_twister, "np.random.RandomState")
pythons = partial(with_twister, "random.Random")

CALLED_IN = ["test_twisters.py"]
# The standard library and its polyfills call these.
INDIRECT = ["_randbelow", "next_normal", "item_at", "is_sequence", "distinct_places"]

ONE_PARAMETER = "exponential rayleigh weibull pareto poisson geometric"
LOCATED = "normal laplace logistic gumbel lognormal"

LARGE = {
    "distributions": [
        *then_draw(each("rng.{}(a)", ONE_PARAMETER), "float"),
        *then_draw(each("rng.{}(a, b)", LOCATED), "float float"),
        *then_draw("rng.binomial(a, b); rng.binomial(a, b / 4)", "int float"),
        *then_draw("rng.binomial(a, 0.4)", "float", "f32[2]", "u8[2]", tame=True),
        *then_draw(each("rng.{}(a)", "standard_gamma chisquare standard_t"), "f64", tame=True),
        *then_draw("rng.gamma(a, b); rng.beta(a / 2, b / 2)", "float int", tame=True),
        *then_draw("rng.triangular(a, b, c)", "int f32 i8[2]"),
        *then_draw("rng.normal(a, scale=b); rng.normal(a, b, (2, 2))", "f32[2] int", "f64[] u8[3]"),
        *then_draw("rng.normal(); rng.poisson(size=2); rng.standard_cauchy(())", ""),
        *then_draw(each("rng.standard_{}(dtype=np.float32)", "normal exponential"), ""),
        *then_draw("rng.standard_normal(2); rng.standard_exponential(2, 'f4')", ""),
        *then_draw("rng.multinomial(b, a / 6); rng.dirichlet(a, 2)", "f64[3] int", tame=True),
        *then_draw("rng.multinomial(3, [0.5, 0.5], 0); rng.dirichlet([1, 2], 0)", ""),
        *then_draw("rng.multivariate_normal(a + 20, [[2, 1], [1, 3]], 3)", "f32[2]", tame=True),
        *then_draw("rng.negative_binomial(a, b / 3)", "int float", tame=True),
    ],
    "choices": [
        *then_draw("rng.integers(2, size=40, dtype=bool); rng.integers(a, dtype=bool)", "int"),
        *then_draw("rng.choice(a[a > 0], min(b, (a > 0).sum()), replace=False)", "i8[4] i64"),
        *then_draw(
            "rng.choice(a, (min(int(b), 3), 2)); rng.choice(3, min(b, 4), False, a / a.sum())",
            "f32[3] int",
            tame=True,
        ),
        *then_draw("rng.choice(a); rng.choice(a, 2); rng.choice(a, 2, False)", "int", "i8[3,2]"),
        *then_draw(
            "rng.choice(a, (2, 2), False, shuffle=False); rng.choice(a, 0)", "u8", "f32[40]"
        ),
        *then_draw("rng.choice(a, axis=1); rng.choice(a, ()); rng.choice(a[0], ())", "i8[3,2]"),
        *then_draw("rng.choice([(a, 1), (2, 3)]); rng.choice([a, 2.5]); rng.choice([])", "int"),
        *then_draw(
            "rng.choice(['up', 'down']) == 'up'; rng.choice(2.5); rng.choice(60, 40, False)", ""
        ),
        *then_draw("rng.choice(3, p=a); rng.choice(2, p=[a[0], 1 - a[0]])", "f64[3]"),
        *then_draw(
            "rng.choice(a, p=a / a.sum()); rng.choice(len(a), 3, p=a / a.sum()); "
            "rng.choice(a, 3, replace=False, p=a / a.sum())",
            *("f32[4]", "u8[4]", "f64[40]"),
            tame=True,
        ),
        *then_draw("rng.permutation(a); (rng.shuffle(a), a)", "i8[4]", "f32[3,2]", "u8[40]"),
        *then_draw("rng.permutation(a, 1); (rng.shuffle(a[1:], axis=-1), a)", "i8[2,3]"),
        *then_draw("rng.permutation(5); rng.permutation(0); rng.permutation([1, 2.5])", ""),
        *then_draw(
            "(x := [a, 2, 3, 4], rng.shuffle(x)); (x := [(a, 1), (2, 3)], rng.shuffle(x))", "int"
        ),
    ],
    "a RandomState's arguments": [
        *legacy(each("r.{}(a)", "exponential rayleigh weibull pareto poisson"), "float"),
        *legacy(each("r.{}(a, b)", "uniform normal lognormal"), "float float"),
        *legacy("r.binomial(a, b); r.binomial(a, b / 4)", "int float"),
        *legacy("r.binomial(a, 0.4); r.geometric(1 / a)", "float", "u8[2]", tame=True),
        *legacy("r.gamma(a, b); r.beta(a / 2, b / 2)", "float int", tame=True),
        *legacy("r.randint(a); r.randint(-3, a, 2)", "int", "u8", "i8[2]"),
        *legacy("r.randint(a); r.randint(-a, a, 2)", "float", tame=True),
        *legacy("r.randint(a, b, dtype=np.int8); r.randint(a, b, dtype='u4')", "i8[3] int"),
        *legacy("r.randint(3, size=()); r.randint(0, size=0); r.randint(2, dtype=bool)", ""),
        *legacy("r.multinomial(b, a / 6); r.dirichlet(a - 1, 2)", "f64[3] int", tame=True),
        *legacy("r.multivariate_normal(a + 20, [[2, 1], [1, 3]], 3)", "f32[2]", tame=True),
        *legacy("r.choice(a); r.choice(a, 2); r.choice(a, ())", "int", "i8[3]", "i8[3,2]"),
        *legacy("r.choice(a[a > 0], min(b, (a > 0).sum()), replace=False)", "i8[4] i64"),
        *legacy("r.choice(min(a, 9), replace=False); r.choice(min(a, 9), 0, False)", "int"),
        *legacy("r.choice([(a, 1), (2, 3)]); r.choice([]); r.choice(2.5)", "int"),
        *legacy("r.choice(3, p=a); r.choice(2, p=[a[0], 1 - a[0]])", "f64[3]"),
        *legacy("r.choice(a, 3, replace=False, p=a / a.sum())", "f32[4]", tame=True),
        *legacy("r.permutation(a); (r.shuffle(a), a)", "i8[4]", "f32[3,2]"),
        *legacy("r.permutation(np.int8(3)); r.permutation(0); r.permutation(2.5)", ""),
        *legacy("r.randn(), r.seed(a), r.randn()", "int", "u8"),
    ],
    "a Random's arguments": [
        *pythons("r.randrange(a, b, c)", "int i8 int", "u8 int i8", tame=True),
        *pythons("r.randrange(a, b, -c); r.randrange(a, b, c - 3)", "i8 i8 i8"),
        *pythons("r.randint(a, b); r.randrange(a)", "i8 u8", "i32 i32", "bool i8"),
        *pythons("r.uniform(a, b); r.gauss(a, b)", "float int", "f32 float", "f32[2] int"),
        *pythons("r.triangular(a, b, c)", "i8 float i8", tame=True),
        *pythons("r.expovariate(a); r.getrandbits(int(a) % 64)", "i8"),
        *pythons("r.choice(a); r.choice(a[a > 0]); r.choice(a.tolist())", "i8[3]", "f32[2,2]"),
        *pythons("r.choices([1, 2.5, 3], a, k=2); r.choices(a, cum_weights=a)", "i8[3]", "f32[3]"),
        *pythons("r.choices([1, 2], [a, b]); r.choices([], k=0)", "int f32", "bool bool"),
        *pythons("sum(r.sample(range(a), min(int(b), 9))); r.sample((a, 2.5, b), 2)", "i8 i8"),
        *pythons("r.gauss(0, 1), r.seed(a), r.gauss(0, 1)", "int", "bool"),
    ],
}
