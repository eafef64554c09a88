"""Rows for `Generator`'s distributions, choices and shuffles."""

from tests.compiler.cases import each
from tests.compiler.oracle import rows


def then_draw(expressions, *signatures, **options):
    """The draw that follows shows that the stream is where NumPy leaves it."""
    found = rows(expressions, *signatures, **options)
    return [row._replace(expression=f"{row.expression}, rng.integers(2**30)") for row in found]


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
}
