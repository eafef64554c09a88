"""Rows for NumPy's indexing, rearranging and searching."""

from tests.compiler.cases import each
from tests.compiler.oracle import rows


def effect(statements, *signatures, **options):
    """What each call leaves in `a`."""
    found = rows(statements, *signatures, **options)
    return [row._replace(expression=f"({row.expression}, a)[1]") for row in found]


SMALL = {
    "along rows": [
        *rows(
            "np.cumsum(a); a.cumsum(0); np.cumprod(a, -1); a.cumprod()", "f32[2,3]", "b[3]", "i8"
        ),
        *rows("np.sort(a); a.argsort(0, 'stable'); np.argsort(a, None, stable=True)", "i8[2,3]"),
        *rows("np.sort(a + 0); np.argsort(a, kind='stable'); np.median(a + 0)", "f32[5]"),
        *rows("np.argsort(a)", "f64[4]", tame=True),
        *effect("a.sort(0)", "i8[3,2]"),
        *rows("np.diff(a); np.diff(a, 2, 0)", "f32[3,2]", "b[3]", "u8[3]"),
        *rows(
            "np.searchsorted(np.sort(a), b); np.sort(a).searchsorted(b, 'right')", "f32[3] f64[2]"
        ),
        *rows("np.digitize(a, [-1, 0.5, 2]); np.digitize(a, [0, 1], True)", "float", "i8[2]"),
        *rows("np.interp(a, [-1, 0.5, 2], b); np.interp(a, [1], b[:1], 7, 8)", "float f64[3]"),
        *rows("np.interp(a, (0, 3), (-1, 1))", "f32[2]", "int"),
    ],
    "rearranging": [
        *effect(
            "put(a, (slice(None), b % 3), a[b // 3 % 3]); np.copyto(a[b % 3], a[:, b // 3 % 3]);"
            "put(a[::-1], (slice(None), b % 3), a[b // 3 % 3, ::-1])",
            "i8[3,3] i8",
        ),
        *rows(
            each("np.{}(a)", "transpose flip squeeze atleast_1d atleast_2d"),
            "i8[2,3]",
            "f32",
            "int",
        ),
        *rows(
            each("np.{}(a)", "fliplr flipud rot90 diagonal diag trace triu tril"),
            "i8[2,3]",
            "u8[2]",
        ),
        *rows(
            "a.transpose(1, 0, 2); a.swapaxes(0, 2); np.swapaxes(a, 0, 1); a.squeeze(1)",
            "i8[2,1,3]",
        ),
        *rows("np.moveaxis(a, 0, -1); np.expand_dims(a, (0, 2)); np.flip(a, axis=1)", "i8[2,3]"),
        *rows(
            "a.diagonal(1); a.trace(-1); np.broadcast_to(a, (2, 2, 3)); np.diag(a[0], 1)", "i8[2,3]"
        ),
        *rows(
            "np.rot90(a, b); np.roll(a, b); np.roll(a, b, 1); np.roll(a, (1, b), (0, 1))",
            "i8[2,3] i8",
        ),
        *rows(
            "np.roll(a, -1, axis=0); np.rot90(a, -1); np.tile(a, 2); np.tile(a, (2, 1, 2))",
            "i8[2,3]",
        ),
        *rows(
            "np.repeat(a, 2); a.repeat(2, 0); np.repeat(a, [1, 0, 2], 1); np.kron(a, a[0])",
            "i8[2,3]",
        ),
        *rows("np.tile(a, 2); np.repeat(a, 2); a.repeat(1); np.roll(a, 1)", "f32"),
        *rows("np.meshgrid(a, b); np.meshgrid(a, b, indexing='ij')", "i8[2] f32[3]"),
        *effect(
            "np.fill_diagonal(a, 7); np.fliplr(a)[0, :1].fill(9); np.copyto(a, a[::-1])", "i8[2,3]"
        ),
        *effect(
            "np.copyto(a, b); np.add(a, b, out=a); np.clip(a, 0, b, out=a)",
            "i8[2] int",
            "i8[2] f32",
        ),
        *rows("np.unravel_index(a, (2, 3)); np.ravel_multi_index((a, 1), (4, 2))", "int", "i8[2]"),
        *rows(
            "np.shape(a), np.ndim(a), np.size(a), np.isscalar(a); np.asanyarray(a)", "int", "i8[2]"
        ),
    ],
    "joining": [
        *rows(
            each("np.{}((a, b))", "vstack column_stack dstack"),
            "i8[2] f32[2]",
            "int u8",
            "b[2,1] i8[2]",
        ),
        *rows("np.r_[a, b, 1]; np.r_[[b], a]; np.c_[a, a]", "f32[2] float", "i8[2] i64"),
        *effect("np.stack([b, b + 1], out=a); np.concatenate([a[1:], [b]], out=a)", "f32[2] f64"),
        *rows("np.pad(a, 1); np.pad(a, ((0, 1), (2, 0)), constant_values=(7, -1))", "i8[2,2]"),
        *rows(each("np.pad(a, (1, 4), '{}')", "edge wrap reflect symmetric"), "f32[3]"),
        *rows(
            "np.split(a, 2); np.split(a, [1, 3]); np.array_split(a, 3); np.insert(a, -1, 7)",
            "i8[4]",
        ),
        *rows(
            "np.delete(a, b); np.delete(a, b, 1); np.take(a, b); a.take([b, 0], 1)", "i8[2,3] int"
        ),
    ],
    "more reductions": [
        *rows(each("np.{}(a)", "var std ptp average nansum nanmean"), "f32[9]", "i8[3]"),
        *rows(
            "a.var(0); a.std(axis=-1, ddof=1); a.mean(1, keepdims=True); a.max((0, 1))", "f32[3,2]"
        ),
        *rows("a.var(); a.std()", "f32"),
        *rows(
            "np.array_equal(a if b > 0 else None, a); np.array_equal(None, a if b > 0 else None); "
            "np.array_equal(a if b > 0 else None, a / 2 if b > 1 else None)",
            "i8[2] int",
        ),
        *rows(
            "a.sum((0, 2), keepdims=True); a.sum(dtype=np.int8); a.mean(0, np.float32)", "i8[2,2,2]"
        ),
        *rows("np.count_nonzero(a, 1); np.average(a, 1, a + 1); a.any(keepdims=True)", "i8[2,2]"),
        *rows(
            each("np.linalg.norm(a, {}, 1)", "None 0 1 3 np.inf -np.inf"),
            "f32[2,2]",
            "i8[1,2]",
            tame=True,
        ),
        *rows("np.linalg.norm(a, 'fro'); np.linalg.norm(a, keepdims=True)", "f64[2,2]", tame=True),
    ],
    "recipes": [
        *rows("np.isclose(a, b); np.allclose(a, b, 0.5, equal_nan=True)", "float f32", "i8[2] int"),
        *rows(
            "np.isclose(a, b, atol=1); np.isin(a, b); np.isin(a, [0, 1], invert=True)", "f32 i8[2]"
        ),
        *rows(
            "np.nan_to_num(a); np.nan_to_num(a, nan=1, posinf=2, neginf=-2)",
            "float",
            "f32[2]",
            "i8",
        ),
        *rows(
            "np.outer(a, b); np.cross(a, b); np.polyval(a, b)", "f32[3] i8[3]", "f64[2,3] f64[3]"
        ),
        *rows("np.inner(a, b); np.dot(a, b[0]); np.dot(a[None, None], b)", "i8[3] i64[3]"),
        *rows(each("np.convolve(a, b, '{}')", "full same valid"), "i8[4] i8[2]", "i8[3] i8[4]"),
        *rows("np.linspace(a, b, 4); np.linspace(a, b, 2, False)", "float int", "f32 float"),
        *rows("math.isclose(a, b); math.isclose(a, b, abs_tol=0.5); math.modf(a)", "float float"),
        *rows(
            "math.dist((a, 1), [b, 3]); math.hypot(a, b, 1); math.prod([a, b])",
            "float int",
            tame=True,
        ),
        *rows("math.gcd(a, b)", "i16 i8"),
    ],
    "linear systems": [
        *rows(
            "np.einsum('ij,kj->ik', a, b); np.einsum('ji,ki', a, b); np.einsum('ii', a[:, 1:])",
            *("f32[2,3] f64[1,3]", "i8[2,3] b[2,3]"),
            tame=True,
        ),
        *rows("np.cov(a); np.cov(a[0]); np.cov(a.T, a.T, False)", "i8[2,4]", tame=True),
        *rows(
            "np.linalg.solve(a + 20 * np.eye(3), b).round(9); np.linalg.solve(a[:2], b)",
            *("f64[3,3] f64[3]", "i8[3,3] f32[3,2]"),
            tame=True,
        ),
        *rows("np.linalg.inv(a + np.float32([[0, 9], [9, 0]])).round(4)", "f32[2,2]", tame=True),
        *rows("np.linalg.det(a).round(6) + 0; np.linalg.inv(a * 0)", "i8[3,3]", tame=True),
    ],
    "coordinates": [
        *rows("np.ascontiguousarray(a); np.resize(a, (2, 3)); np.vdot(a, a)", "i8[2,2]", "i8"),
        *rows(
            "np.block([[a, a[:, :1]], [1, a[0]]]); np.block([a[0], 1]); np.median(a, 0)", "i8[2,2]"
        ),
        *rows("a.sum(0); a.argmax(-1); a.mean(0); np.max(a, initial=1)", "f32"),
        *rows(
            "list(np.ndindex(2, 1, 2)); list(np.ndindex(a.shape)); list(np.ndenumerate(a))",
            "i8[2,2]",
        ),
        *rows("a.item(b); a.item(b, 1); np.array(a[0], ndmin=3); np.clip(a, max=b)", "i8[2,2] int"),
        *rows("np.clip(a, 0, max=1); np.clip(a, 0, 1, min=0)", "f64[2]"),
        *rows("a[np.ix_(b, [1])]; np.take_along_axis(a, b[None], 1)", "i8[2,3] i8[2]"),
        *rows(
            "np.select([a > 1, a > 0], [a, b], -1); np.fromiter((x for x in a), float)",
            "i8[2] float",
        ),
        *effect("np.put(a, b, 7); np.put(a, [b, 0, 1], [8, 9])", "i8[2,2] int"),
    ],
    "ufunc methods": [
        *rows(
            each("np.{0}.reduce(a), np.{0}.accumulate(a, -1)", "add maximum logical_or"), "i8[2,3]"
        ),
        *rows("np.subtract.outer(a, b); np.add(a, b[0], dtype=np.float32)", "i8[2] f64[2,2]"),
        *effect(
            "np.add.at(a, b, 1); np.maximum.at(a, b[0], b[1]); np.add(a, 1, a)", "i16[4] i8[3]"
        ),
        *effect("np.divide(a, b, out=a, where=b > 0)", "f32[2] f64[2]", "i8[2] i8[2]"),
        *rows("a.flat[b]; a.T.flat[1:3]; sum(a.flat); (put(a.flat, b, 7), a)", "i8[2,2] int"),
        *effect("a.flat[1:].fill(0)", "i8[2,2]"),
        *rows(
            "np.quantile(a, b / 4); np.percentile(a, 90); np.quantile(a, 1)",
            "f32[4] int",
            "i8[3] int",
            tame=True,
        ),
    ],
    "arrays as indices": [
        *rows(
            "a[b]; a[b, b]; a[:, b]; a[b, 1]; a[b[:, None], b]; a[[0, 1]]; a[[]]", "i8[3,2] i8[2]"
        ),
        *rows(
            "a[b, :, 0]; a[:, b, None, b]; a[..., b]; a[tuple(b)]; a[b[0, ...]]", "i8[2,3,2] u8[2]"
        ),
        *effect(
            "put(a, b, 7); put(a, (b, b), [8, 9]); put(a, (..., b), a[:, :1])", "i8[3,2] i8[2]"
        ),
        *effect(
            "put(a, a > 0, b); put(a, 0, [[1, 2]]); put(a, 0, a[1:])", "i8[2,2] int", "f32[2,2] f64"
        ),
    ],
}

WINDOW = "a[b : b + 3]"
RECENT = "a[max(0, b - 3) : b]"

LARGE = {
    "along long rows": [
        *rows("a.cumsum(); a.cumsum(0); np.cumsum(a, 1, float); (a > 300).argmax()", "f32[2,40]"),
        *rows("np.sort(a + 0); a.argsort(kind='stable'); a.var(1); a.std(0)", "f32[2,19]"),
        *rows("np.searchsorted(np.sort(a), b); np.roll(a, b); np.roll(a, 7)", "i8[40] i8"),
        *rows("np.tile(a, 9).sum(); np.tile(a, 9)[: b * 131].sum()", "f32[150] u8", tame=True),
        *rows("np.repeat(np.repeat(a, 3, 0), 3, 1); np.pad(a, 2, constant_values=5)", "u8[3,2,2]"),
    ],
    "masks": [
        *rows("np.tile(np.r_[np.zeros((a == 0).sum(), int), a[a != 0]], 2)", "i8[32]"),
        *rows(each("a[a > 0].{}()", "sum mean max argmin std prod any"), "f32[5]", "f32[4,9]"),
        *rows("a[a > 0]; a[a[:, 0] > 0]; a[:, a[0] > 0]; a[a[0] > 0]; a[a > 0][-1]", "i8[3,2]"),
        *rows("np.where(a); np.argwhere(a); np.flatnonzero(a); a.nonzero()[1]", "b[2,2]"),
        *rows(
            "len(np.nonzero(a)[0]); np.argwhere(a)[1]; a[a != 0].shape; a[a > 0].size", "i8[5,8]"
        ),
        *rows(
            "a[np.where(a > 0)]; np.array(a[a > 0].tolist()); sum(a[a > 0]); "
            "np.cumsum(a[a > 0]); np.sort(a[a > 0])",
            "i8[4]",
        ),
        *rows(
            "np.unique(a); np.setdiff1d(a, [0, 1]); np.delete(a, [0, 2]); 1 in a[a > 0]", "i8[4]"
        ),
        *rows("np.bincount(a, minlength=7); np.median(a[a > 2])", "u8[5]", tame=True),
        *rows("np.concatenate([a[a > 0], np.zeros(4 - len(a[a > 0]))])", "i8[4]"),
        *rows(
            "np.pad(a[a > 0], (0, 4 - a[a > 0].size)); np.array_equal(a[a > 0], [1, 2])", "i8[4]"
        ),
        *effect(
            "put(a, a > 0, 1 - a[a > 0]); put(a, a[:, 0] > 0, a[0]); add(a, a > 0, 2); "
            "add(a, a > 1, a[a > 1]); add(a, a > 0, 0.5); add(a, [0, 0, 1], 1)",
            *("i8[3,2]", "f32[5,8]"),
        ),
    ],
    "lists of run-time length": [
        *effect("put(a, slice(None), (x := [x for x in a if x]) + [0] * (9 - len(x)))", "i8[9]"),
        *rows(each("np.{}([x for x in a if x > 0])", "array mean max"), "f32[5]", "i8[9]"),
        *rows(
            "np.array([(x, 1) for x in a if x > 0]); np.sum([x if x > 2 else 1 for x in a if x])",
            "f64[9]",
        ),
        *rows(
            "rng.choice([(x, 1) for x in a if x > 0]); rng.choice([x for x in a if x], 2, False)",
            "i8[9]",
        ),
        *rows(
            "(x := [x for x in a if x], rng.shuffle(x), np.array(x))[2]; "
            "rng.normal(size=((a > 0).sum(), 2))",
            "i8[5]",
        ),
        *rows(
            "np.column_stack(np.where(a)); np.transpose(a.nonzero()); np.stack(np.where(a), 1)",
            "b[2,2]",
        ),
        *rows(
            "np.nanmax(a); np.nanmin(a); rng.permutation(a[a > 0]); rng.choice(a[a > 0])", "f32[3]"
        ),
        *rows(
            "np.nanmax(a, 1); np.nanmin(a, 0, keepdims=True); a[a[:, 0] > 0].ravel()", "f32[2,2]"
        ),
    ],
    "run-time slices": [
        *rows(
            "a[b:, 1:c].sum(); a[:b].mean(); a[b:].std(0); a[:, :c].sum(1)",
            "f32[7,12] u8 u8",
            tame=True,
        ),
        *rows(
            "np.ones(min(b, 4)); np.tile(np.tile(a, 20)[max(0, b - 2) : b], 2)",
            "i8[5] i64",
            tame=True,
        ),
        *rows(f"np.array({WINDOW}.tolist()); a[b:].min(initial=9)", "i8[5] i8"),
        *rows(f"np.append({WINDOW}, np.zeros(3 - len({WINDOW})))", "i8[5] int"),
        *rows(
            "a[b:c]; a[b:c:2]; a[b:c:-1]; a[b:]; a[:b]; a[2:b][::-1]; a[b:][-2:1]", "i8[5] i8 i8"
        ),
        *rows(each(WINDOW + "{}", ".sum() [-1] .shape *2 [1:]"), "f32[5] i8", "f32[40] i8"),
        *rows(
            each(RECENT + "{}", ".mean() [0] .copy()") + f"; np.diff({RECENT})",
            "f32[7] int",
            tame=True,
        ),
        *rows(f"np.append({WINDOW}, 1); {WINDOW} @ a[:3]; {WINDOW}.T", "i8[9] int", tame=True),
        *rows(f"np.pad({RECENT}, (3 - len({RECENT}), 0), 'edge')", "i8[9] int", tame=True),
        *rows(
            "np.arange(int(b), int(b) + 2); np.ones(min(int(b), 4)); np.arange(min(int(b), 3))",
            "b i8",
        ),
        *rows(
            "a[b:c, c:].sum(); (a[b:, :c] > 0).all(); a[b:c].max(0); a[:b, c:].flatten()",
            "i8[3,2] i8 i8",
        ),
        *effect(
            "put(a, (slice(b, c), slice(c, None)), 7); put(a, slice(b, c), a[0]); "
            "add(a, (slice(b), slice(c, None)), 1); "
            "put(a, slice(b, None), a[b:][::-1]); a[b:c].fill(1); a[b:, 0].sort()",
            *("i8[3,2] i8 i8", "u8[5,5,3] i8 i8"),
        ),
    ],
}
