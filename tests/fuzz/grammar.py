"""What random envs are made of. Everything here is documented to be exact.

`$i` stands for an expression of kind `i`, `$I` for a variable of that kind (the same one throughout
a template, where `$I2` may be another), and `$+i` for a new local. `$:name` picks from WORDS, and
a line of `...` is a nested block. Alternatives are separated by ` ¦ ` or by line.

    i f n  integer, float, either     v w m  vector of N floats, integers, bools
    b k    condition, index below N   g h    R x N grid of floats, integers
    o z    None or a number; a tag    u      floats, as many as run time decides
    t p r  pair, list of 3, record    l y q  list of integers, list of pairs, deque
    e c    object, closure            s d    set, dict
    a j    two vectors, list of objects
    x      marks the templates that draw random numbers, and stands for the generator
"""


def _alternatives(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ¦ ")]


def _blocks(text):
    """In these, ` ; ` starts a line, and each `>` at its start indents it."""
    lines = (x.replace(" ; ", "\n") for x in _alternatives(text))
    return [x.replace("\n>>", "\n\t\t").replace("\n>", "\n\t") for x in lines]


def _table(**texts):
    return {kind: _alternatives(text) for kind, text in texts.items()}


HEADER = """\
import collections, copy, dataclasses, enum, heapq, math
import gymnasium as gym
import numpy as np
N, R = {length}, {rows}
TABLE = {{0: 1.5, 1: -2, 2: np.float32(0.1), 3: 7}}
RAGGED = [[3], [1, 4, 1], [5, 9]]
MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]
def scaled(array, factor):
    array *= factor
    return array
def grown(items):
    items.append(4)
    return items
def steps(count):
    for n in range(count % 4):
        if n != 1:
            yield n
    yield 7
class Mode(enum.Enum):
    ON = 1
    OFF = 2
@dataclasses.dataclass
class Part:
    level: float = 0.5
class Body:
    def __init__(self, x, count):
        self.x, self.count, self.part = x, count, Part()
    def push(self, force):
        self.x = self.x * 0.5 + force
        self.count += 1
        return self.count
    @property
    def energy(self):
        return self.x * self.part.level
"""

WORDS = _table(
    compare="< ¦ <= ¦ > ¦ >= ¦ == ¦ != ¦ < ¦ >",
    ring="+ ¦ - ¦ * ¦ + ¦ -",
    bits="& ¦ | ¦ ^",
    split="// ¦ %",
    small="1 ¦ 2 ¦ 3 ¦ 4",
    divisor="2 ¦ 3 ¦ 5 ¦ 7",
    pick="min ¦ max",
    extreme="np.minimum ¦ np.maximum",
    whole="int ¦ round ¦ math.floor ¦ math.ceil ¦ math.trunc",
    rounded="np.floor ¦ np.ceil ¦ np.rint ¦ np.trunc ¦ np.sign ¦ np.abs ¦ np.square ¦ np.negative",
    smooth="math.sin ¦ math.cos ¦ math.tanh ¦ math.atan ¦ math.fabs",
    summary="sum ¦ min ¦ max ¦ mean ¦ std ¦ var",
    key="'a' ¦ 'b'",
    caught="Exception ¦ (ArithmeticError, LookupError, ValueError, TypeError)",
)
# Each program takes a few of these, as `$:int` and so on, or its unions would be huge.
TYPES = _table(
    int="np.int64 ¦ np.int64 ¦ np.int32 ¦ np.int32 ¦ np.int16 ¦ np.int8 ¦ np.uint8 ¦ np.uint32",
    float="np.float32 ¦ np.float64",
)

CONSTANTS = _table(
    i="0 ¦ 1 ¦ 2 ¦ 3 ¦ 5 ¦ 11 ¦ 100 ¦ $:int(7)",
    f="0.0 ¦ 0.1 ¦ 0.5 ¦ (-1.5) ¦ 3.0 ¦ 1e-3 ¦ 1234.567 ¦ $:float(0.3)",
    b="True ¦ False",
    v="np.linspace(-1, 2, N, dtype=$:float) ¦ np.zeros(N, $:float) ¦ np.full(N, 0.7)",
    w="np.arange(N, dtype=$:int) ¦ np.ones(N, $:int) ¦ (np.arange(N) * 3 % 4)",
    m="(np.arange(N) % 2 == 0) ¦ np.zeros(N, bool)",
    g="np.linspace(-2, 3, R * N, dtype=$:float).reshape(R, N) ¦ np.ones((R, N), $:float)",
    h="(np.arange(R * N) % 5).astype($:int).reshape(R, N) ¦ np.zeros((R, N), $:int)",
    o="None ¦ None ¦ 2 ¦ 0.25",
    z="'left' ¦ 'right' ¦ Mode.ON ¦ Mode.OFF",
    t="(0, 0) ¦ (2, 1)",
    p="[0.5, 1.0, 2.0] ¦ [0, 1, 2.5]",
    r="{'a': 1, 'b': 0.5} ¦ dict(a=0.0, b=2.0)",
    l="[] ¦ [1] ¦ [3, 1, 2]",
    y="[] ¦ [(0, 1), (2, 2)]",
    q="collections.deque(maxlen=$:small) ¦ collections.deque([0.5, 1.5], maxlen=5)",
    s="set() ¦ {1, 2}",
    d="{} ¦ {1: 2} ¦ collections.defaultdict(int) ¦ collections.Counter()",
    a="[np.zeros(N), np.ones(N, $:float)] ¦ {0: np.ones(N), 1: np.zeros(N)}",
    j="[Body(0.5, 0), Body(1.5, 1)] ¦ [Body(n / 2, n) for n in range(3)]",
    e="Body(0.5, 0) ¦ Body($:float(1.5), 2)",
)

EXPRESSIONS = _table(
    n="$i ¦ $f",
    k="""
    int($i) % N ¦ $i % N ¦ $i % N ¦ int($i) % N - N ¦ 0 ¦ -1 ¦ 1 ¦ min(abs(int($i)), N - 1)
    """,
    i="""
    ($i $:ring $i) ¦ ($i $:ring $i) ¦ ($i $:bits $i) ¦ ($i $:split $:divisor) ¦ (-$i) ¦ (~$i)
    ($i $:split ($i or 3)) ¦ (int($i) $:split -3) ¦ ($i >> $:small) ¦ ($i << $i % 4) ¦ abs($i)
    (($i % 5) ** ($i % 3)) ¦ $:pick($i, $i) ¦ $:extreme($i, $i) ¦ np.clip($i, 1, 6) ¦ int($b)
    ($i + $b) ¦ ($i if $b else $i) ¦ ($i and $i) ¦ $:whole(min(50, max(-50, $f))) ¦ np.sign($i)
    $:int(int($i) % 100) ¦ np.int64($i).astype($:int) ¦ divmod($i, 3)[$i % 2] ¦ int($i)
    math.gcd($i, 12) ¦ sum(n * $i for n in range(3)) ¦ sum(1 for n in range($i % 4) if $b)
    len(RAGGED[$i % 3]) ¦ RAGGED[$i % 3][-1] ¦ sum(RAGGED[$i % 3]) ¦ [$i, $i, 4][$i % 3]
    $w[$k] ¦ $W[$k] ¦ $W[$k].item() ¦ $w.sum() ¦ $w.$:pick() ¦ $w.argmax() ¦ np.argmin($v)
    ($w @ $w) ¦ $m.sum() ¦ np.count_nonzero($w) ¦ $W[$m].sum() ¦ $W[$k:$k].sum() ¦ len($u)
    len(np.unique($w)) ¦ np.flatnonzero($m).sum() ¦ np.searchsorted(np.sort($w), $i)
    $h[$i % R, $k] ¦ $H[$i % R][$k] ¦ $h.sum() ¦ $h.argmax() ¦ $H[$i % R :, : $k].sum()
    len(np.argwhere($h > 1)) ¦ np.trace($h) ¦ $t[0] ¦ $T[$i % 2] ¦ sum($t) ¦ $:pick($t)
    len($l) ¦ sum($l) ¦ $:pick($l, default=0) ¦ ($L[$i % len($L)] if $L else 1) ¦ $L.count($i)
    ($L.pop() if $L else 0) ¦ ($L.index(1) if 1 in $L else 9) ¦ next((n for n in $L if n > 1), 0)
    np.argmax(np.append($u, 0)) ¦ ($u > $f).sum() ¦ np.sum($L, dtype=int) ¦ len(set($y))
    len($y) ¦ sum(n * m for n, m in $y) ¦ ($Y[-1][0] if $Y else 2) ¦ len($Q) ¦ len($s)
    $:pick($s, default=3) ¦ len($D) ¦ $D.get(int($i) % 5, 0) ¦ sum($D.values())
    $D.pop(int($i) % 5, 4) ¦ $D.setdefault(int($i) % 5, 1) ¦ $:pick($D, key=$D.get, default=0)
    (int($i) * 2**31 % 1000) ¦ (np.int64($i) * 2**62) ¦ int(np.uint64(2**63) + np.uint8(3) > $i)
    (True + $b) ¦ (0 * $i + $b * $b) ¦ int(np.array($i) // 2)
    getattr(self, 'extra', 3) ¦ len($J) ¦ $J[$i % len($J)].count ¦ sum(n.count for n in $J)
    [n.push(1.0) for n in $J][-1] ¦ $:pick($J, key=lambda n: n.count).count
    $E.count ¦ $E.push($f) ¦ {'left': 1, Mode.ON: 2}.get($z, 0)
    $x.integers(5) ¦ $x.integers(-3, int($i) % 7) ¦ $x.integers(9, dtype=$:int) ¦ $x.choice(4)
    $x.poisson($i % 15) ¦ $x.binomial(int($i) % 70, 0.4) ¦ $x.geometric(0.3) ¦ $x.choice($w)
    $x.choice(3, p=[0.2, 0.5, 0.3]) ¦ ($x.integers(2**40) % 9) ¦ ($x.choice($L) if $L else 0)
    """,
    f="""
    ($f $:ring $n) ¦ ($n $:ring $f) ¦ ($f $:ring $f) ¦ ($n / ($n or 2)) ¦ ($n / $:divisor)
    ($f $:split 0.75) ¦ ($f $:split ($f or -2.0)) ¦ (-$f) ¦ abs($f) ¦ $:pick($f, $f) ¦ ($f * $b)
    $:extreme($f, $n) ¦ np.clip($f, -1, 2.5) ¦ ($f if $b else $f) ¦ float($n) ¦ $:float($n)
    $:rounded($f) ¦ $:smooth(min(9.0, max(-9.0, $f))) ¦ math.sqrt(abs($n)) ¦ np.sqrt($f)
    (float($f % 9) ** 2) ¦ round($f, $:small) ¦ math.fmod($f % 50, 1.5) ¦ np.where($b, $f, $f)[()]
    math.log1p(abs($n)) ¦ np.nan_to_num($f) ¦ float(TABLE[int($i) % 4]) ¦ (TABLE.get($i, 0.5) * $f)
    $v[$k] ¦ $V[$k] ¦ $v.$:summary() ¦ $w.mean() ¦ np.median($v) ¦ $:pick($V) ¦ $V.tolist()[$k]
    $u.sum() ¦ np.append($u, 1.0).$:summary() ¦ $g[$i % R, $k] ¦ $g.$:pick() ¦ $G.T[$k, 0]
    $G[:, $k].$:pick() ¦ $G.flat[$i % N] ¦ (0.5 if $O is None else $O * 1.5) ¦ (($o or 2) / 4)
    ($p[$i % 3] * 1.0) ¦ float($:pick($p)) ¦ np.mean($p) ¦ ($R[$:key] / 2)
    float(max($R.values())) ¦ (sum(n > 0 for n in $R.values()) / 2)
    ($Q[0] if $Q else 0.5) ¦ (np.mean($Q) if len($Q) else 0.0) ¦ $:pick($Q, default=0.0)
    ($Q.popleft() if $Q else 1.0) ¦ $e.x ¦ $E.energy ¦ $E.part.level ¦ $C($f) ¦ $C($f)
    ($f * 1e30) ¦ (math.inf if $b else $f) ¦ (np.nan if $b else $f) ¦ (np.float32($f) / $i)
    (np.array($f) * $n) ¦ np.array([$n, $f])[$i % 2] ¦ divmod($f, 1.5)[$i % 2] ¦ np.fmax($f, $n)
    np.copysign($f, $i) ¦ np.interp($f, [0, 1, 3], [1, -1, 2]) ¦ np.max([$n, $f]) ¦ $A[$i % 2][$k]
    $:pick(float(n) * $f for n in steps($i)) ¦ $J[$i % 2].energy
    $x.random() ¦ $x.uniform(-1, 2) ¦ $x.normal($f, 0.5) ¦ $x.standard_normal() ¦ $x.exponential(2)
    $x.random(dtype=np.float32) ¦ $x.gamma(0.5 + $i % 3) ¦ $x.beta(2, 0.5) ¦ $x.laplace()
    $x.lognormal() ¦ $x.triangular(0, 1, 3) ¦ $x.gumbel() ¦ $x.logistic() ¦ $x.chisquare(3)
    $x.standard_t(4) ¦ $x.weibull(2) ¦ $x.pareto(3) ¦ $x.rayleigh() ¦ $x.standard_cauchy()
    """,
    b="""
    ($n $:compare $n) ¦ ($i $:compare $i) ¦ ($f $:compare $f) ¦ ($i % 2 == 0) ¦ ($i % 3 == 1)
    ($I % 2 == 1) ¦ ($F > 0.2) ¦ (0 < $n <= $n) ¦ (not $b) ¦ ($b and $b) ¦ ($b or $b) ¦ bool($n)
    ($b $:bits $b) ¦ ($i in (1, 2, 5)) ¦ math.isnan($f) ¦ np.isfinite($f) ¦ np.isclose($f, $n)
    isinstance($n, float) ¦ isinstance($i, int) ¦ any($n > n for n in range(3)) ¦ $m.any()
    $m.all() ¦ $m[$k] ¦ np.array_equal($w, $w) ¦ ($i in $w) ¦ ($O is None) ¦ ($O is not None)
    ($o == $n) ¦ ($z == $z) ¦ ($Z in ('left', Mode.OFF)) ¦ ($t $:compare $t) ¦ ($p == $p)
    ($i in $l) ¦ (not $L) ¦ ($l == $l) ¦ ($t in $Y) ¦ ($i in $s) ¦ ($s <= $s) ¦ ($i in $D)
    ($E is $E2) ¦ ($x.random() < 0.4)
    """,
    v="""
    ($v $:ring $v) ¦ ($v $:ring $n) ¦ ($w * $f) ¦ ($v / ($n or 2)) ¦ ($w / 4) ¦ ($v $:split 1.5)
    $:rounded($v) ¦ $:extreme($v, $v) ¦ np.clip($v, -2, $f) ¦ np.where($m, $v, $n) ¦ ($v * $m)
    $v.astype($:float) ¦ $v[::-1] ¦ np.roll($v, $i % 4) ¦ np.sort($v) ¦ np.cumsum($v) ¦ $v[$w % N]
    np.full(N, $f) ¦ np.append($v[1:], $f) ¦ np.concatenate([$v[-1:], $v[:-1]]) ¦ np.asarray($V)
    np.array([$f * n for n in range(N)], $:float) ¦ np.sqrt(np.abs($v)) ¦ np.round($v, 1)
    np.pad($V[$m], (0, N))[:N] ¦ np.insert(np.delete($v, $k), 0, $f) ¦ np.diff(np.r_[$f, $v])
    $g[$i % R] ¦ $G[-1] ¦ $G.$:pick(axis=0) ¦ $G.sum(axis=0) ¦ np.tile($v, 2)[1 : N + 1]
    $x.random(N) ¦ $x.normal($v) ¦ $x.uniform(-1, 1, size=N) ¦ $x.permutation($v)
    $x.dirichlet(np.ones(N)) ¦ $A[$i % 2] ¦ $A[0] ¦ ($V if $b else $v)
    """,
    w="""
    ($w $:ring $w) ¦ ($w $:ring $i) ¦ ($w $:bits $w) ¦ ($w $:split $:divisor) ¦ ($w // $w)
    $:extreme($w, $w) ¦ np.clip($w, 0, 4) ¦ np.where($m, $w, $w) ¦ $m.astype($:int) ¦ (-$w)
    $w.astype($:int) ¦ np.clip(np.nan_to_num($v), 0, 90).astype($:int) ¦ $w[::-1] ¦ np.sort($w)
    np.argsort($w, kind='stable') ¦ np.cumsum($w) ¦ np.roll($w, $i % 3) ¦ np.full(N, $i) ¦ ($w + $m)
    np.bincount($w % N, minlength=N) ¦ np.digitize($v, [-1, 0, 1.5]) ¦ $h[$i % R] ¦ $H[0]
    $h.sum(axis=0) ¦ $h.argmax(axis=0) ¦ np.array(($l + [0] * N)[:N])
    $x.integers(0, 5, N) ¦ $x.permutation(N) ¦ $x.choice(N + 2, N, replace=False)
    $x.multinomial(6, np.ones(N) / N) ¦ $x.poisson(2.0, N)
    """,
    m="""
    ($v $:compare $n) ¦ ($w $:compare $i) ¦ ($v $:compare $w) ¦ (~$m) ¦ ($m $:bits $m)
    (np.arange(N) < $i) ¦ np.isin($w, [1, 3]) ¦ ($h > 1).any(axis=0) ¦ ($x.random(N) < 0.5)
    """,
    u="""
    $V[$m] ¦ $V[$k:$k] ¦ $v[: $k] ¦ $V[$k :] ¦ ($u * $f) ¦ np.sort($u) ¦ $u[::-1] ¦ $G[$G > $f]
    np.concatenate([$u, $u]) ¦ np.cumsum($u) ¦ np.diff(np.append($u, 1)) ¦ np.array($L, float)
    $u[1:] ¦ $u[: $k] ¦ np.where($U > 0, $U, $f) ¦ $U[$U > $f] ¦ np.ones(min(abs(int($i)), 3))
    $G[0, $k:]
    $V[np.flatnonzero($m)] ¦ $x.random($i % 3) ¦ $x.permutation($u) ¦ np.array($Q, float)
    """,
    g="""
    ($g $:ring $g) ¦ ($g $:ring $v) ¦ ($h * $f) ¦ $g[::-1] ¦ np.fliplr($g) ¦ $g.astype($:float)
    np.roll($g, $i % 3, axis=1) ¦ np.where($g > $f, $g, $v) ¦ np.vstack([$g[1:], $v]) ¦ $g.T.T
    np.outer(np.arange(R), $v) ¦ $g.ravel()[::-1].reshape(R, N) ¦ $x.random((R, N))
    """,
    h="""
    ($h $:ring $h) ¦ ($h $:ring $w) ¦ ($h % 3) ¦ np.rot90($h, 2) ¦ $h.T.reshape(R, N)
    ($g > $f).astype($:int) ¦ np.cumsum($h, axis=1) ¦ np.sort($h, axis=0) ¦ $h[:, $w % N]
    np.pad($h, 1)[:R, 1:-1] ¦ np.triu($h) ¦ $x.integers(3, size=(R, N))
    """,
    o="""
    ($n if $b else None) ¦ (None if $b else $o) ¦ $f ¦ (int($i) % 9) ¦ TABLE.get($i) ¦ $D.get($i)
    """,
    z="($z if $b else $z) ¦ ['left', 'right', Mode.ON][$i % 3]",
    t="""
    ($i % 3, $i % 3) ¦ (int($i) % 4, int($i) % 2) ¦ MOVES[$i % 4] ¦ $t[::-1] ¦ ($t if $b else $t)
    divmod($i, 3) ¦ $:pick($t, $t) ¦ tuple(n + m for n, m in zip($t, $t)) ¦ $:pick($Y, default=$t)
    """,
    p="""
    [$n, $f, $f] ¦ [n * $f for n in $p] ¦ $p[::-1] ¦ ($p[1:] + [$f]) ¦ ([$f] * 3) ¦ sorted($p)
    [*$t, $f] ¦ ($p if $b else $p) ¦ list(map(abs, $p))
    """,
    r="{'a': $n, 'b': $f} ¦ {**$r, 'a': $f} ¦ {n: m * 0.5 for n, m in $r.items()}",
    l="""
    [n for n in range(5) if n $:compare $i] ¦ [n + 1 for n in $l if n % 2] ¦ sorted($l) ¦ $l[::-1]
    $l[-$:small:] ¦ $l[1:] ¦ $l[: $i % 4] ¦ ($l + [int($i) % 9])[-6:] ¦ list(range($i % 4))
    sorted($l, key=lambda n: n % 3, reverse=True) ¦ sorted($s) ¦ list($D) ¦ list($D.values())
    np.flatnonzero($m)[:5].tolist() ¦ [m for n, m in $y] ¦ list(filter(None, $l))
    """,
    y="""
    [n for n in MOVES if n != $t] ¦ [(n, m + 1) for n, m in $y if m < 3] ¦ sorted($y) ¦ $y[-3:]
    list(enumerate($l)) ¦ list(zip($l, $l)) ¦ list($D.items()) ¦ ([$t] + $y)[:4]
    """,
    q="collections.deque($Q, maxlen=3) ¦ collections.deque([$f], maxlen=4)",
    s="{int($i) % 6, 2} ¦ set($l) ¦ ($s $:bits $s) ¦ ($s - $s) ¦ {n for n in range(4) if $b}",
    d="{n: int($i) for n in $l} ¦ {n: m for n, m in $D.items() if m > 1} ¦ {int($i) % 5: 1}",
    e="Body($f, int($i) % 9) ¦ copy.deepcopy($E) ¦ ($E if $b else $E2) ¦ $J[$i % 2]",
    a="[$v * 1, $v * 2] ¦ copy.deepcopy($A) ¦ [$A[1], $A[0]] ¦ {n: $A[n] + n for n in (0, 1)}",
    j="$J[::-1] ¦ [Body(n.x, 0) for n in $J] ¦ sorted($J, key=lambda n: n.count)",
)

# These go either way, and differently for each copy.
PLAIN_CONDITIONS = _alternatives("($I & 1) ¦ ($I & 2 == 0) ¦ ($I > 3) ¦ ($F > 0.2) ¦ ($F < $I)")

# How a value is kept so that it has no second name, and integers stay in range.
KEPT = {
    **dict.fromkeys("vwmghprlyqsd", "({}).copy()"),
    "i": "({}) & 63",
    **dict.fromkeys("aej", "copy.deepcopy({})"),
}

# A step starts with these, so that the copies differ and containers have something in them.
STIRS = {
    "v": "$V[a % N] = x",
    "w": "$W[b % N] = a",
    "g": "$G[a % R, b % N] = y",
    "h": "$H[b % R, a % N] = a",
    "l": "if b > 0: $L.append(a)",
    "y": "if x > 0: $Y.append((a % 3, a % 2))",
    "q": "if y > -1: $Q.append(x)",
    "a": "$A[0][a % N] = y",
    "s": "$S.add(a % 7)",
    "d": "$D[a % 5] = a",
}

STATEMENTS = _blocks(
    """
    $I $:ring= $i % 4 ¦ $F $:ring= $n ¦ $F /= 3 ¦ $I, $I2 = $I2, $i % 50 ¦ $F = $F2 = $f
    $F, $F2 = $F2, $F ¦ $+f = ($F + $f) * $F ¦ $B = not $B ¦ $B |= $b
    $V[$k] = $n ¦ $V[$k] $:ring= $n ¦ $V $:ring= $v ¦ $V *= $f ¦ $V[:] = $v ¦ $V[$m] = $n
    $V[$k:$k] = $f ¦ $V[1:] = $V[:-1] ¦ $V[:-1] += $V2[1:] ¦ $V += $V[::-1] ¦ $V.fill($f)
    $+m = $m ; $V[$_] = $v[$_] ¦ $V[$w % N] = $v ¦ $V[$w % N] += 1 ¦ np.add.at($V, $w % N, $f)
    $V.sort() ¦ $V[0], $V[$k] = $V[$k], $V[0] ¦ np.clip($V, -1, 1, out=$V) ¦ $V[::2] *= 0.5
    $+v = $V ; $_[$k] = $f ¦ $+v = $V[::-1] ; $V[$k] += 1 ¦ $+u = $V[$k:] ; $_ += 1
    $+f = $V[0] ; $V[0] = $f ¦ $+v = $V.copy() ; $V *= 2 ¦ $+v = $V.reshape(1, N)[0] ; $_ -= $f
    $+v = np.asarray($V, $:float) ; $_[0] = $f ¦ ($V if $b else $V2)[$k] = $f
    $W[$k] = int($i) % 100 ¦ $W[$k] += 1 ¦ $W[$m] += 2 ¦ $W %= 5 ¦ $W[:] = $w ¦ $W[$k:] = 3
    $W[$k] = min(9.5, max(0, $f)) ¦ $W[[0, -1]] = $W[[-1, 0]] ¦ $M[$k] = $b ¦ $M ^= $m
    $G[$i % R, $k] = $n ¦ $G[$i % R] = $v ¦ $G[:, $k] *= $f ¦ $G += $v ¦ $G[$G > $f] = $f
    $+v = $G[$i % R] ; $_[$k] = $f ¦ $+v = $G[0] ; $G[:, 0] = $f ¦ $G[1:] = $G[:-1]
    $G.T[$k] = $f ¦ $G[:, $m] = $f ¦ $G.ravel()[$k] = $f ¦ $G[0], $G[1] = $G[1], $G[0]
    $H[$i % R][$k] += 1 ¦ $H[$i % R :, $k:$k] = 2 ¦ $H[$H == $i] = 0 ¦ $H[:] = $H[::-1, ::-1]
    $+w = $H[$i % R] ; $_ += 1 ¦ $H[$w % R, $w % N] = 4 ¦ $H[$T[0] % R, $T[1] % N] = 1
    $I, $I2 = $t ¦ $P[$i % 3] = $f ¦ $P[0] += $n ¦ $+p = $P ; $_[1] = $f ¦ $P.reverse()
    $P.append($f) ; $P.pop(0) ¦ $+f, *rest = [n * 1.0 for n in $p] ¦ $R[$:key] = $n
    $R[$:key] += $f ¦ $R.update(b=$f) ¦ $+r = $R ; $_['a'] = $f ¦ $R['a' if $b else 'b'] = $f
    $L.append(int($i) % 9) ¦ $L.append($i % 9) ¦ $L.insert($i % 3, 7) ¦ $L.sort() ¦ $L.reverse()
    $L.extend($l[:2]) ¦ $L.clear() ¦ $+l = $L ; $_ += [int($i) % 9] ¦ del $L[: $i % 3]
    if $L: ; >$L[$i % len($L)] = 5 ¦ if 1 in $L: ; >$L.remove(1) ¦ if len($L) > 2: ; >del $L[1]
    heapq.heappush($L, int($i) % 9) ¦ if $L: ; >$I = heapq.heappop($L) ¦ $Y.append($t)
    $Y.insert(0, $t) ; $Y.pop() ¦ if $T in $Y: ; >$Y.remove($T) ¦ $Y.sort(key=lambda n: n[1])
    $Q.append($f) ¦ $Q.appendleft($f) ¦ $Q.rotate($i % 3) ¦ $Q.extend([$f, 0.5]) ¦ $Q.clear()
    $S.add(int($i) % 7) ¦ $S.discard($i % 7) ¦ $S |= $s ¦ $S -= $s ¦ $S.update($l)
    $D[int($i) % 5] = int($i) % 9 ¦ $+i = int($i) % 5 ; $D[$_] = $D.get($_, 0) + 1
    $D.pop($i % 5, None) ¦ $D.update({2: 3}) ¦ if 1 in $D: ; >del $D[1]
    $E.x = $f ¦ $E.push($f) ¦ $E.part.level += $f ¦ $+e = $E ; $_.count += 1
    $E.part = Part($f) ¦ $E, $E2 = $E2, $E ¦ for body in ($E, $E2): ; >body.push($f)
    $V = $V2 ¦ $V, $V2 = $V2, $V ¦ $+v = $V ; $V = $V + $f ; $_[0] = 2 ¦ $V = $V[::-1]
    $+v = $V if $b else $v ¦ $+l = $L ; $L = $L + [1] ; $_.append(2) ¦ $+e = $E ; $E = $e
    $+f = $V[0] + scaled($V, $f)[0] + $V[0] ¦ $+v = $V + scaled($V2, $f) ¦ scaled($g, $f)
    $+v = np.where($m, $V, scaled($V, $f)) ¦ $V[$k] += scaled($V, $f)[1] ¦ scaled($v, $f)
    $+g = np.stack([$V, scaled($V, $f)] * R)[:R] ¦ $+f = $E.x + $E.push($f) + $E.x
    $E.count += $E.push($f) ¦ $+t = (len($L), len(grown($L)))
    $+l = $L + grown($L) ¦ $L[-1:] = $l[:2] ¦ $+l = [n for n in steps($i)]
    $A[$i % 2][$k] = $f ¦ $A[$i % 2] += $v ¦ $A[0], $A[1] = $A[1], $A[0] ¦ $A[$i % 2] = $v * 2
    $A[1] = $V ¦ $+a = [$V] * 2 ; $_[0][$k] += 1 ¦ $+a = copy.copy($A) ; $_[1] *= 2
    $+v = $A[0] ; $A[0] = $v + 1 ; $_ += 1 ¦ ($V, $V2)[$i % 2][0] = $f
    $J[$i % 2].push($f) ¦ $J[$i % 2].part.level = $f ¦ $J.reverse() ¦ $J[$i % 2] = Body($f, 0)
    $+e = $J[$i % 2] ; $J[0].count += 1 ; $_.count *= 2 ¦ $J[0].x, $J[-1].x = $J[-1].x, $J[0].x
    $J.append($J.pop(0)) ¦ $E = $J[$i % 2] ¦ $E.part = $E2.part ¦ $+e = copy.copy($E) ; $_.push($f)
    self.extra = $i ¦ cell = np.array($f) ; cell += 1 ; $F = cell[()]
    $D[$b] = 1 ¦ $S.add($b)
    rows = [[0, $f]] * 2 ; rows[$i % 2][0] = $f ; $F = rows[1][0] * 1.0
    rows = [[n, $f] for n in (1, 2)] ; rows[$i % 2][$i % 2] += $f ; $F = rows[1][1]
    makers = [lambda: n * $F for n in range(3)] ; $F = makers[$i % 3]()
    $L.extend(range($i % 12)) ¦ $L += $L[:9] ¦ $L[$i % 3 : $i % 5] = [1, 2] ¦ $L[:] = $l
    $Y += [(n, 1) for n in $L[:5]] ¦ $Y[:] = [n for n in $Y if n != $t] ¦ $Y.reverse()
    $D.update(zip($l, $l)) ¦ $D.update($Y) ¦ $S.update(range($i % 9)) ¦ $S &= $s
    $Q.append($i) ¦ $Q.reverse() ¦ $V[: len($L[:N])] = $L[:N] ¦ $V[[n % N for n in $L]] = $f
    $+u = $V[$m] ; $_ *= $f ¦ $+u = $u ; $V[: len($_[:N])] = $_[:N] ¦ $U[:1] = $f ¦ $U.sort()
    $+u = $G[$i % R, $k:] ; $_ -= $f ¦ $G[$i % R :, $k:] += $f ¦ $V[$k:] = $V[$k] ¦ $U *= 2
    $+k = $i % N ; $V[$_:] = $V[: N - $_] ¦ $+k = $i % N ; $V[: $_] += $V[N - $_ :]
    found = [{'at': n, 'f': $f} for n in range($i % 5)] ; $F = found[-1]['f'] if found else 0.5
    found = [$V * n for n in range($i % 5)] ; $V = found[len(found) // 2] + 0 if found else $v + 0
    found = [Body($f, n) for n in range($i % 5)] ; $I = sum(n.count for n in found if n.x > 0)
    lazy = ($E.push(n) for n in steps($i)) ; $E.count += 1 ; $I = next(lazy)
    lazy = (n * $I for n in steps($i)) ; $I += 1 ; $I2 = sum(lazy) ¦ $B = any(n > $f for n in $u)
    $L.extend(n for n in steps($i) if n not in $L) ¦ $Q += [$f]
    $x.shuffle($V) ¦ $x.shuffle($L) ¦ $x.shuffle($H) ¦ $x.random()
    $+c = lambda n, m=$f: n * m + $F ¦ $+c = lambda n: $f if n > 0 else n
    """
)

COMPOUNDS = _blocks(
    """
    if $b: ; >... ¦ if $b: ; >... ¦ if $b: ; >... ; else: ; >...
    if $b: ; >... ; elif $b: ; >... ; else: ; >...
    if $b: ; >... ; >RETURN ¦ if $b: ; >if $b: ; >>RETURN ; >...
    if $b: ; >... ; >JUMP ¦ if $b: ; >... ; else: ; >JUMP ¦ if $b: ; >if $b: ; >>JUMP ; >...
    if $b: ; >... ; >if $b: ; >>... ; >>JUMP ; >... ; elif $b: ; >JUMP
    try: ; >if $b: ; >>JUMP ; >RISK ; except $:caught: ; >... ; >JUMP
    if ($+i := $i % 4) > 1: ; >... ¦ if $O is not None: ; >$F = $O * 0.5 ; >...
    match int($i) % 4: ; >case 0: ; >>... ; >case 1 | 2 if $b: ; >>...
    match $t: ; >case (0, _): ; >>... ; >case (_, 1): ; >>...
    for $+i in range($:small): ; >LOOP ¦ for $+i in range($i % 5): ; >LOOP
    for $+i in range(int($i) % 6, 0, -2): ; >LOOP ; else: ; >...
    for $+i in range($i % 4): ; >LOOP ; else: ; >... ¦ for $+f in ($f, $f): ; >LOOP
    for $+i in range(int($i) % 90): ; >$F += 0.25
    for $+f in $V[:3]: ; >LOOP ¦ for $+i, $+f in enumerate($u[:4]): ; >LOOP
    for $+v in $G: ; >LOOP ¦ for $+i in $l[:4]: ; >LOOP ¦ for $+i, $+i in $y[:3]: ; >LOOP
    for $+f in list($Q): ; >LOOP ¦ for $+i, $+i in list($D.items()): ; >LOOP
    for $+t in MOVES: ; >LOOP ¦ for $+i in steps($i): ; >LOOP
    for $+f in $V: ; >$V[$k] = $_ + 1 ¦ for $+i in $L: ; >if $_ % 2: ; >>$L.remove($_)
    for $+i, $+f in enumerate($P): ; >$P[$i % 3] += $_ ¦ for $+v in $G: ; >$G[-1] += $_
    $+k = 0 ; while $_ < 4 and $b: ; >$_ += 1 ; >LOOP
    $+k = int($i) % 5 ; while $_: ; >$_ -= 1 ; >LOOP ; else: ; >...
    $+k = 0 ; while True: ; >$_ += 1 ; >if $_ > 3 or $b: ; >>break ; >LOOP
    while $x.random() < 0.5: ; >LOOP
    try: ; >... ; >RISK ; >... ; except $:caught: ; >...
    try: ; >RISK ; except ArithmeticError: ; >... ; except Exception: ; >... ; else: ; >...
    try: ; >RISK ; >RISK ; except $:caught: ; >RETURN
    try: ; >try: ; >>RISK ; >except LookupError: ; >>... ; except Exception: ; >...
    for $+i in range($i % 4): ; >try: ; >>RISK ; >except Exception: ; >>continue ; >LOOP
    for $+e in $J: ; >$_.push($f) ; >LOOP ¦ for $+v in ($V, $V2): ; >$_ *= $f ; >LOOP
    for $+i in range($i % 3): ; >for $+i in range($i % 4): ; >>LOOP ; >else: ; >>continue ; >break
    total = $f ; def add(n): ; >nonlocal total ; >total += n ; >return total ; $F = total - add($f)
    if $I % 5 == 3 and $F > 0.7: ; >RISK
    def $+c(n): ; >if $b: ; >>return n ; >return $f * n
    """
)

RISKS = _blocks(
    """
    $F = $n / ($i % 3) ¦ $I = int($i) $:split (int($i) % 3) ¦ $F = math.sqrt($f) ¦ assert $b
    $F = math.log($n) ¦ if $b: ; >raise ValueError('no') ¦ $F = TABLE[$i % 6] * 1.0
    $I = RAGGED[$i % 3][$i % 3] ¦ $I = $:int(int($i) * 9 - 20) ¦ $I = int(np.sqrt($f % 9 - 2))
    $F = $V[int($i) % (N + 2)] ¦ $V[int($i) % 9 - 6] = $f ¦ $F = $u.max() ¦ $F = $u[1]
    $W[0] = int($i) * 9 - 20 ¦ $V[$w] = $f ¦ $H[$i % 4, $i % 7] = 1 ¦ $F = $O + 0.5 ¦ $B = $O < 1
    $F = $P[$i % 5] * 1.0 ¦ $I = $L.pop() ¦ $I = $L[$i % 4] ¦ $L.remove($i % 4) ¦ $I = max($l)
    $I, $I2 = $l ¦ $T = $Y.pop(0) ¦ $F = $Q.pop() ¦ $S.remove($i % 4) ¦ $I = $D[int($i) % 5]
    $L.extend(6 // ($i % 4 - n) for n in range(3)) ¦ $S.update(6 // n for n in $l)
    $D.update((n, 6 // ($i % 4 - n)) for n in range(3)) ¦ $Q.extend(1 / n for n in ($i, $i % 2))
    if $b: ; >maybe = $f ; $F = maybe ¦ $F = [1 / n for n in range($i % 3, 3)][0]
    $D[int($i) % 5] += 1 ¦ $F = $x.normal(0, $f) ¦ $I = $x.integers(int($i) % 3)
    """
)

INFOS = _blocks(
    """
    info['f'] = float($n) ¦ info['i'] = int($i) ¦ info['b'] = bool($b) ¦ info['g'] = np.float32($f)
    info['v'] = $v.astype(np.float32) ¦ info['nested'] = {'w': $w.astype(int)} ¦ info.pop('f', None)
    info.update(i=int($i), k=1)
    """
)
