"""The property tests' rows. Each group is one kernel."""

from tests.compiler.oracle import rows
from vecgpu.compiler.numeric.ufuncs import RULES

CALLED_IN = ("test_draws.py", "test_opt_in.py")
# `reset` calls the first two, the library the next four, and `np.r_[...]` the last.
INDIRECT = ("super", "reset", "reseed", "refuse", "inexact", "partner", "__getitem__")

ARITHMETIC = "a + b; a - b; a * b; a / b; a // b; a % b; a ** b"
BITWISE = "a & b; a | b; a ^ b; a << b; a >> b"
COMPARISONS = "a < b; a <= b; a > b; a >= b; a == b; a != b"
BINARY = f"{ARITHMETIC}; {BITWISE}; {COMPARISONS}"
UNARY = "-a; +a; ~a; not a; abs(a)"
SCALAR_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64"
MATH = """sqrt asin acos atan tanh log2 log10 log1p exp expm1 sinh cosh sin cos tan floor ceil trunc
    fabs isnan isinf isfinite radians degrees log asinh acosh atanh erf erfc"""
REDUCTIONS = "sum mean prod min max any all argmin argmax"


def each(pattern, names):
    return ";".join(pattern.format(name) for name in names.split())


def ufuncs(inputs):
    names = " ".join(ufunc.__name__ for ufunc in RULES if ufunc.nin == inputs)
    return each("np.{}(a)" if inputs == 1 else "np.{}(a, b)", names)


SMALL = {
    "python operators": [
        *rows(BINARY, "int int", "float float", "bool bool", "int float"),
        *rows(f"{ARITHMETIC}; a < b; a >= b", "float int", "bool float"),
        *rows(UNARY, "bool", "int", "float"),
    ],
    "operators with constants": [
        *rows(
            "a * 3; a * -1; a // -3; a % -3; a % 2.5; 7 - a; a ** 2; a ** 3", "int", "float", "i8"
        ),
        *rows("a ** -1; a ** 0.5; a ** 2.0; a ** 0; 0 * a; a + 0; a == a", "int", "float", "f32"),
        *rows("a ** 2; a ** 0.5; a ** -1; a ** 2.0; a ** 3", "f32[2]", "i8[2]", "f64[2]"),
        *rows("a < 300; a == -1; a + 300; a * 0.1; a > 0.1; a / 300", "u8", "f32", "u64"),
        *rows("a < 9007199254740992.0; a == 2.0 ** 63; 1 << a % 70", "int"),
        *rows("a == 9007199254740993; a * 10 ** 30", "float"),
    ],
    "numpy operators": rows(BINARY, "f64 f64", "f32 f32", "i64 i64", "i8 i8", "u8 u8", "u64 u64"),
    "mixed operators": [
        *rows(
            "a + b; a / b; a // b; a ** b; a & b; a < b; a == b",
            *("f32 float", "int f32", "f32 f64", "i64 float", "u8 int", "int i32", "i64 u64"),
            *("i16 u32", "u16 f32", "bool i8", "b int", "float b", "float f64", "f64 int"),
        ),
        *rows("a + b; a - b; a * b; a / b; a // b; a ^ b; a < b", "b b", "bool b"),
        *rows(UNARY, "b", "i8", "u8", "i64", "f32"),
    ],
    "broadcasting": [
        *rows("a + b; a / b; a % b; a < b", "f32[2] float", "int i8[2]", "f32[2,1] f64[2]"),
        *rows("a + b; a == b", "f64[2] f64[3]", "f32[] float", "i64[0] int"),
        *rows("a * [b, 1]; (b, b) - a; a == [b, 2]; a[0] + [b, b]", "f32[2] float", "i8[2] int"),
    ],
    "unary ufuncs": rows(ufuncs(1), "f64", "f32", "int"),
    "binary ufuncs": rows(ufuncs(2), "f64 f64", "i32 int", "float f32", "int int"),
    "math": [
        *rows("np.power(a, b)", "f64[2] f64[2]", "f32[2] float"),
        *rows(each("math.{}(a)", MATH), "float"),
        *rows("math.floor(a); math.ceil(a); math.trunc(a); math.sqrt(a)", "int", "f32", "i64"),
        *rows(each("math.{}(a, b)", "atan2 fmod copysign log pow hypot"), "float float", "int f32"),
    ],
    "conversions": [
        *rows("bool(a); int(a); float(a); round(a)", "bool", "int", "float", "f32", "u64", "b"),
        *rows("round(a, 2); round(a, 0); round(a, 9)", "float", "f32", "f64", "int", "i64"),
        *rows(each("np.{}(a)", SCALAR_TYPES), "int", "float", "i64", "f64"),
        *rows("np.longlong(a); np.ulonglong(a); np.array(a, np.uint8)", "int", "i16"),
        *rows("np.array([a], np.uint8); np.array([a], np.int8)", "int", "float", "i64", "f32"),
        *rows("a.astype(np.int8); a.astype(np.float32); a.astype(bool)", "f64[2]", "i64[2]", "u64"),
    ],
    "builtins": [
        *rows(
            "min(a, b); max(a, b); divmod(a, b); pow(a, b)", "float float", "int float", "f32 int"
        ),
        *rows("a and b; a or b; a if b else 0; 0 < a <= b", "float int", "f32 bool"),
        *rows("min(a); max(a); sum(a); any(a); all(a); len(a); list(a)", "f32[3]", "i8[3]"),
        *rows("sum([a, b], 1); max([a, b, 0]); sum(x * x for x in (a, b))", "float f32"),
        *rows("list(zip(a, reversed(a))); list(enumerate(a, 1)); tuple(a)", "i64[2]"),
        *rows("len(range(a, b, 2)); len(range(a, b, -3)); a in range(1, 5)", "int int", tame=True),
        *rows("type(a) is float; isinstance(a, int | float); hasattr(a, 'shape')", "float", "f64"),
        *rows("getattr(a, 'size', 7); typing.cast(int, a); copy.copy(a)", "int", "f32[2]"),
        *rows(
            "(1, 2.5, None)[a]; [4, 5, 6][a]; {0: 1, 2: 2.5}[a]; {1: 2}.get(a); 'ab'[a]",
            "int",
            "i8",
        ),
        *rows("a in (1, 2); a not in [0.5, b]; (a, b) == (1, 1); [a] != [b]", "int float"),
        *rows("(a, b) < (b, 1); [a, b] >= [a]; (a, b) in [(1, 2), (0, 0)]", "int int", tame=True),
        *rows("dict(x=a).copy(); [a, 1].copy(); [a] * np.int64(2) + [1]; [a, 2].pop(0)", "int"),
        *rows("(x := [a], x.append(1), x.extend((a, 2)))[0]; (x := {}, x.update(k=a))[0]", "int"),
        *rows(each("list({{'x': a, 'y': 1}}.{}())", "keys values items"), "float"),
    ],
    "making arrays": [
        *rows(
            "np.array([a, b]); np.asarray([[a], [b]], dtype=float)", "int f32", "bool i8", "u64 int"
        ),
        *rows("np.full(2, a); np.full((1, 2), a, np.int8); np.full_like([1.0], a)", "int", "float"),
        *rows("np.zeros(2) + a; np.ones((1, 2), int) * a; np.empty(2).shape", "f32"),
        *rows("np.zeros_like(a); np.ones_like(a, bool); np.empty_like(a).dtype", "i8[2]", "float"),
        *rows("np.copy(a); np.reshape(a, (-1, 1)); np.ravel(a); a.copy()", "f32[2,2]", "i8"),
        *rows("a.ravel(); a.flatten(); a.reshape(1, -1); a.item(); a.tolist()", "f32[2,2]", "i8"),
        *rows("a.shape, a.ndim, a.size, a.dtype; a.astype(float)", "u8[1,2]", "f32"),
        *rows("(a.fill(b), a)[1]", "i8[2] int", "f32[2] float", "u8[2] f64"),
        *rows(
            "np.concatenate([a, b]); np.append(a, b); np.hstack((a, b))",
            "f32[2] i8[3]",
            "f32[2] float",
        ),
        *rows(
            "np.stack([a, b]); np.stack([a, b], -1); np.concatenate((a, b), 1)", "f32[2,1] i64[2,1]"
        ),
        *rows("a[b]; a[b, ::-1]; a[:, b]; a[b][b]; a[..., None, b]; a[1:, -1]", "i8[3,2] int"),
        *rows("a.T; np.squeeze(a); copy.deepcopy(a)", "i8[2,1,2]", "f32"),
        *rows("a.T[b]; a.T.ravel(); a[b, None].squeeze(); list(map(float, a[b]))", "i8[3,2] int"),
        *rows("float(a); math.sin(a); [1, 2][a]; (x := np.ones(2), x.fill(a))[0]", "i8[1]", "i8[]"),
        *rows("a * np.finfo(a.dtype).eps + np.iinfo(np.int8).max", "f32"),
    ],
    "element by element": [
        *rows("np.clip(a, b, c)", "f64 f64 f64", "f32[2] float int", "i8 int int", "int int int"),
        *rows(
            "np.clip(a, b, c); a.clip(b, c)",
            "f32[2] f32[2] f64[2]",
            "i64 float i64",
            "u8[2] int int",
        ),
        *rows(
            "np.clip(a, -1, 1); np.clip(a, 0, None); np.clip(a, 0.0, 1.0)", "float", "f32[2]", "u8"
        ),
        *rows("np.where(a, b, c)", "b[2] f32[2] float", "float int i8", "bool int float"),
        *rows("np.round(a); np.around(a, 2); a.round(1)", "f64", "f32[2]", "i8"),
        *rows("np.round(a, -1)", "float", "f32"),
        *rows(
            "DISCRETE.contains(a); a in DISCRETE",
            "int",
            "i64",
            "i8",
            "u64",
            "float",
            "bool",
            "i64[]",
        ),
        *rows(
            each("{}.contains(a)", "BOX MULTI_DISCRETE MULTI_BINARY"),
            "f32[2]",
            "f64[2]",
            "i8[2]",
            "i64[3]",
        ),
    ],
    "reductions": [
        *rows(each("np.{}(a)", f"{REDUCTIONS} amin amax count_nonzero"), "f32[9]", "i8[3]", "b[3]"),
        *rows(each("a.{}()", REDUCTIONS), "f64[2,2]", "u8"),
        *rows(each("a.{}(axis=0)", REDUCTIONS), "f32[3,2]"),
        *rows(
            "a.sum(-1); a.sum(0); np.max(a, 2); a[::-1].sum(); a[:, ::2].sum()",
            "f32[2,9]",
            "f64[0,2]",
        ),
        *rows("np.array_equal(a, b); b[0] in a", "i8[2] f32[2]", "b[2] b[2]", "b[2] b[1]"),
        *rows("np.dot(a, b); a.dot(b)", "f32[3] f64[3]", "i8[2] i8[2]", "f32[2] f32[3]", tame=True),
        *rows(
            "a @ b", "f64[2,3] f64[3]", "i8[2] i64[2,3]", "u8[2,2] u8[2,1]", "f32 f32", tame=True
        ),
        *rows("np.matmul(a, b); [1, 2] @ a", "f32[2,2] f32[2]", tame=True),
        *rows(each("np.linalg.norm(a, {})", "None 1 2 np.inf"), "f32[3]", "i64[2]", tame=True),
    ],
}

# Arrays in memory, and draws. Neither runs in lanes.
LARGE = {
    "arrays in memory": [
        *rows(each("a.{}()", REDUCTIONS), "f32[150]", "i8[6,7]"),
        *rows("a.sum(0); a.mean(1); a.argmax(1); a[1:, ::2].sum(); a[:, 1:].mean()", "f32[10,17]"),
        *rows("a[::-1].sum(); a[:, ::-1].sum(1); a[:, :1].sum(0)", "f32[10,17]"),
        *rows("a @ b; a.T @ a", "i64[6,7] i8[7,6]"),
        *rows("a * b; a // b; np.where(a > b, a, 0); np.clip(a, 0, b)", "f32[6,7] f64[7]"),
        *rows("a[b]; a[::-1, b]; np.append(a[1:], b); a.astype(np.uint8)", "i64[6,7] int"),
        *rows(
            "np.stack([a, a], 1); np.hstack([a, a]); a[::2].flatten(); a.tolist()[3]", "f64[6,7]"
        ),
    ],
    "draws": [
        *rows("rng.random(); rng.random(3); rng.random((2, 20), np.float32); rng.random(())", ""),
        *rows("rng.random(dtype=np.float32), rng.random(), rng.integers(9), rng.integers(9)", ""),
        *rows("rng.uniform(); rng.uniform(-1, [1, 2], (3, 2)); rng.choice([0.5, 2])", ""),
        *rows("rng.uniform(a, b)", "float float", "int f32", "f32[2] f64[2]", "f64[] float"),
        *rows("rng.integers(a, b), rng.random(); rng.integers(a, b, 3, endpoint=True)", "int int"),
        *rows("rng.integers(a); rng.choice(a)", "int", "u8", "i64[3]"),
        *rows(
            "rng.integers(a, b); rng.integers(0, b, size=(2, 2), dtype=int)",
            "float i64[2]",
            tame=True,
        ),
        *rows(
            each(
                "rng.integers(a, b, 5, np.{0}), rng.integers(7, dtype=np.{0})",
                "int8 uint8 int16 uint32",
            ),
            "int int",
        ),
        *rows("rng.integers(a, b, dtype=np.int8); rng.integers(a, b, 0)", "i8[3] int"),
        *rows("rng.integers(5, dtype=int); rng.choice(range(2, 9)); rng.choice((1, -1))", ""),
    ],
}

# What the default precision computes in its own way.
APPROXIMATED = [
    *rows("np.sin(a); np.cos(a); a ** 2; a % 6.25", "f64", "f32", "f64[3]"),
    *rows("math.sin(a); math.cos(a); a ** 2; math.pow(a, 2); math.tan(a); math.exp(a)", "float"),
]
