"""Random kernels of one thread in ordinary Python and NumPy, as source. Python itself can run them.

Each form is a template, whose fields `_Writer.__getitem__` fills. Numbers are small, and a float is rounded
coarsely before it is used, so that no result depends on a device's last bits.
"""

import re
import textwrap
from dataclasses import dataclass

PARAMETERS = ("out", "a", "b", "m", "z", "n", "k")
_IMPORTS = "import cmath\nimport itertools\nimport math\n\nimport numpy as np\n\nimport inbounds as ib\n\n"
_PAIR = """
@ib.struct
class Pair:
    x: int
    y: int

    def __add__(self, other):
        return Pair(self.x + other.x, self.y + other.y) if isinstance(other, Pair) else NotImplemented

    def __radd__(self, other):
        return Pair(self.x + other, self.y)

    def __isub__(self, other):
        self.x -= other
        return self

    def __neg__(self):
        return Pair(-self.y, self.x)

    def __lt__(self, other):
        return self.y < other.y

    def __abs__(self):
        return 5 * self.x + self.y

    def __getitem__(self, index):
        return (self.x, self.y)[index]

    def __contains__(self, item):
        return item == self.x

    def __call__(self, scale):
        return self.x * scale
"""


def _calls(module, names, *arguments):
    return [f"{module}.{name}({each})" for name in names.split() for each in arguments]


_OF_FLOATS = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh degrees radians fabs"
_OF_COMPLEX = "sqrt exp log log10 sin cos tan sinh cosh tanh"
# An index, an integer, a real and a complex number, a view, an array of three and one in registers, a matrix,
# anything to iterate, and a struct.
_FIELDS = {
    "i": ("0", "1", "2", "n", "k", "k", "b[0]"),
    "x": ("a[{i}]", "(a[{i}] - 3)", "m[{i}, {i}]", "b[{i}]", "n", "k"),
    "r": ("((a[{i}] % 3 + 1) / 4)", "((m[{i}, 0] % 3 + 1) / 4)"),
    "c": ("z[{i}]", "complex({r}, {r})", "({r} - 0.5j)"),
    "v": ("a", "b", "a[k:]", "b[:n]", "m[{i}]", "m[:, {i}]", "a[::k]", "b[::-k]", "a[1::k]", "m.T[..., 1]"),
    "u": ("a[k:][:3]", "a[2 * k - 1 : 2 * (k + 1)]", "m[{i}, :3]", "b[:3][::-1]", "np.array(({x}, {x}, 2))"),
    "w": ("np.array(({x}, 1, {x}))", "a[:3].copy()", "(m[:3, 0] + 1)"),
    "q": ("np.array((({r} + 2, {r}), (1, {r} + 3)))", "np.array((({r}, 3), ({r} + 2, 0.5)))"),
    "s": ("{v}", "{v}", "reversed({v})", "range({x}, {x}, k)", "reversed(range({x}, 6, k))", "({x}, 2, {x})"),
    "p": ("Pair({x}, {x})",),
}
_NUMBER_OR_ARRAY = {"f": ("{r}", "(({v} % 3 + 1) / 4)"), "j": ("{x}", "{v}"), "y": ("{c}", "z[:n]")}
_ELEMENTWISE = (
    *_calls("np", f"{_OF_FLOATS} deg2rad rad2deg sinc reciprocal square", "{f}"),
    *_calls("np", "arcsin arccos arctan arcsinh arctanh", "{f}"),
    *_calls("np", "floor ceil trunc fix rint round around sign signbit abs", "{f} * 6 - 3"),
    *_calls("np", "arctan2 hypot copysign logaddexp divide fmod mod heaviside", "{f} - 0.5, {r}"),
    *_calls("np", "power isclose fmin fmax", "{f}, {r}"),
    *_calls("np", "isnan isinf isfinite nan_to_num", "np.where({j} > 2, np.nan, {f})"),
    *_calls("np", "add subtract multiply floor_divide mod fmod minimum maximum", "{j}, {x}"),
    *_calls("np", "equal not_equal less less_equal greater greater_equal", "{j}, {x}"),
    *_calls("np", "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor", "{j}, {x}"),
    *_calls("np", "left_shift right_shift power", "{j}, {x} & 3"),
    *_calls("np", "negative positive invert logical_not sign abs", "{j} - 2"),
    *("np.arccosh({f} + 1)", "np.clip({j}, {x}, 4)", "np.round({f} / 3, 1)"),
    *_calls("np", "real imag angle abs", "{y}"),
    *(f"np.imag({each})" for each in _calls("np", f"{_OF_COMPLEX} conj square arcsin arctan", "{y}")),
)
_INTEGERS = (
    *(f"{name}({{s}})" for name in ("sum", "min", "max", "any", "all")),
    *(f"{name}(a[c] - 2 for c in {{s}} if c != k)" for name in ("sum", "min", "max", "any", "all")),
    *_calls("{v}", "sum prod min max argmin argmax any all", ""),
    *_calls("np", "sum prod min max amin amax argmin argmax any all", "{v} - 2", "m[:n]"),
    *("next((c for c in {s} if c > k), -1)", "int(2 * np.median({w}))", "a[{u}].sum()", "{w}[[2, {i}]][1]"),
    *("math.prod({s})", "max({s}, key=lambda c: -c, default=1)", "len(range({x}, {x}, k))", "m.ravel()[{x}]"),
    *(
        "math.gcd({x}, {x}, 12)",
        "math.isqrt({x} * 3)",
        "{x} ** ({x} & 3)",
        "pow({x}, 3)",
        "divmod({x}, k)[0]",
    ),
    *("{x} in {v}", "{x} in range(k, {x})", "{x} in (a[c] for c in (0, n, 9))", "({x}, 1) < ({x}, {x})"),
    *("{u} @ {u}", "np.dot({u}, {u})", "{w}.dot({u})", "{w}[{i}]", "{w}.size + {w}.ndim + {w}.shape[0]"),
    *(
        "abs({x} + {p} + {p})",
        "(-{p})[n]",
        "{p} < {p}",
        "{p} == {p}",
        "{x} in {p}",
        "{p}({x})",
        "bool({c})",
    ),
    *(
        "np.count_nonzero({v} - 2)",
        "np.ptp({v})",
        "np.allclose({u}, {u})",
        "math.isclose({r}, {r}, rel_tol=0.4)",
    ),
    *("np.ndim({v}) + np.size({v}) + np.shape(m)[0]", "np.searchsorted(np.sort({u}), {x}, 'right')"),
    *("isinstance([{x}], list) + isinstance({c}, complex)", "{c} == {c}", "round({r} * 6)"),
    *_calls("math", "floor ceil trunc isnan isinf isfinite", "{r} * 6"),
    *_calls("cmath", "isnan isinf isfinite", "{c}"),
)
_FLOATS = (
    *_calls("math", f"{_OF_FLOATS} asin acos atan asinh atanh erf erfc gamma lgamma", "{r}"),
    *_calls("math", "atan2 hypot copysign fmod pow", "{r}, {r}"),
    *(
        "math.acosh({r} + 1)",
        "math.dist({u}, {u})",
        "math.modf({r} * 5)[0]",
        "round({r} / 3, 1)",
        "float({x})",
    ),
    *(
        "{u}.mean()",
        "np.mean({u})",
        "np.linalg.norm({v})",
        "np.linalg.det({q})",
        "np.trace({q})",
        "{q}.trace()",
    ),
    *("{u}.var()", "np.var({q}, ddof=1)", "{u}.std()", "np.std({u})", "np.interp({x}, (0, 2, 5), {u})"),
    *(
        "abs({c})",
        "cmath.phase({c})",
        "cmath.polar({c})[0]",
        "z.real[{i}] - z.imag[{i}]",
        "2 ** -int({x} & 3)",
    ),
)
_COMPLEX = (
    *_calls("cmath", f"{_OF_COMPLEX} asin acos atan asinh acosh atanh", "{c}"),
    *(f"{{c}} {operator} {other}" for operator in "+-*/" for other in ("{c}", "{r}")),
    *(
        "{c} ** 3",
        "{c} ** -2",
        "{c} ** ({x} % 5 - 2)",
        "{c} ** {c}",
        "cmath.rect({r}, {r})",
        "-{c}.conjugate()",
    ),
    *("z[:n].sum()", "z[{i}].conj()", "np.dot(z[:3], {u})"),
)
_SEQUENCES = (
    "np.cross(np.stack(({u}, {u})), {u}).flatten()",
    *("np.cross({u}, {u})", "np.linalg.cross({u}, {u})", "np.outer({u}, {u}).flatten()", "np.copy({u})"),
    *(
        "np.linalg.inv({q})[1]",
        "np.linalg.solve({q}, ({x}, 1))",
        "({q} @ {q}.T)[0]",
        "np.matmul({q}, {q})[1]",
    ),
    *(
        "np.transpose({q})[0]",
        "{q}.transpose().reshape(4)",
        "np.diag({q})",
        "np.diag({u})[{i}]",
        "{q}[:, {i}]",
    ),
    *(
        f"{each}.flatten()"
        for each in _calls("np", "stack vstack hstack column_stack concatenate", "({u}, {w})")
    ),
    *(f"{each} + {{u}}" for each in (*_calls("np", "zeros ones", "3"), "np.full(3, {x})", "np.eye(3)[{i}]")),
    *(*_calls("np", "zeros_like ones_like", "{u}"), "np.full_like({u}, {x})", "np.identity(2)[{i}]"),
    *(
        "{v}.astype(np.float32) / 4",
        "{v} * {x} - 1",
        "a - b",
        "{v} > {x}",
        "{w}.astype(a.dtype)",
        "m[{i}, None][0]",
    ),
    *(
        "sorted({u})",
        "sorted(({x}, {x}, 2), reverse=True)",
        "list(map(abs, {u}))",
        "[c * k for c in ({x}, 1)]",
    ),
    *("(c * d for c, d in zip({s}, {s}))", "(c * d for c, d in zip({s}, {s}, strict=True))"),
    *("(c - d for c, d in enumerate({s}, k))", "map(lambda c, d: c - d, {s}, {s})", "tuple(c for c in {u})"),
    *("(m[at] for at in np.ndindex(k, 2))", "(c + d for c in {s} if c > k for d in range(2))", "{s}"),
    *_calls("m[:2, :3]", "sum min max argmax any", "axis=0", "1"),
    *_calls("np", "sort argsort cumsum cumprod diff flip ravel asarray squeeze", "{u}"),
    *(f"{each}[1]" for each in _calls("np", "tril triu flipud fliplr matrix_transpose unstack", "{q}")),
    *(f"{each}[0]" for each in ("np.swapaxes({q}, 0, 1)", "{q}.swapaxes(0, 1)", "np.moveaxis({q}, 0, -1)")),
    *(f"{each}[0]" for each in ("{q}.mT", "np.expand_dims({u}, 0)", "np.broadcast_to({u}, (2, 3))")),
    *("np.roll({u}, 1)", "np.repeat({u}, 2)", "{w}.repeat(2)", "np.tile({u}, 2)", "np.split({w}, (1,))[1]"),
    *("np.append({u}, {x})", "np.diagonal({q})", "{q}.diagonal()", "{w}[None].squeeze()", "{w}.argsort()"),
    *("np.arange(3) * {x}", "np.linspace(0, 1, 3) + {u}", "{v}.clip(1, {x})", "({u} / 3).round(1)"),
    *("np.unravel_index({x}, (2, 3))", "np.linalg.cholesky({q} + 4 * np.eye(2))[1]"),
    *("filter(lambda c: c > k, {s})", "(c * d for c, d in enumerate(filter(None, {s})))"),
    "(c - 2 * d for c, d in itertools.product(range(k), ({x}, 1)))",
)
_STATEMENTS = (
    "c, d, e = {u}\nuse(c - 2 * d + e)",
    "c, d = a[:k]\nuse(c - 2 * d)",
    "c, *rest = {u}\nuse(c + rest[n])\ndel c, rest",
    "for c in {s}:\n    if c > {x}:\n        break\nelse:\n    use(7)",
    "for j{name} in range({x}):\n    if a[j{name}] > 3:\n        break\nuse(j{name})",
    "for c in (a[d * k] for d in range(6)):\n    use(c)\n    if c > 2:\n        break",
    "late = (out[d] for d in range(1, 3))\nout[{i}] = {x}\nuse(sum(late))",
    "match {x}:\n    case 0 | 2 if k > 1:\n        use(5)\n    case c:\n        use(a[c])",
    "match {x}, {x}:\n    case (0, c) | (c, 1):\n        use(b[c])\n    case 2, _:\n        use(3)",
    "def some(items):\n    for c in items:\n        if c > k:\n            yield a[c]\n    yield n\n"
    "for c in some({s}):\n    use(c)\n    if c > {x}:\n        break",
    "t = m[{i}, :3] if {x} > 2 else {w}\nuse(t[{i}])",
    "out[k:n] = {x}",
    "out[::k] += {x}",
    "out[n : n + 3] = {u}",
    "out[:3] -= {u} * {x}",
    "out[k : k + 5] = out[n : n + 5]",
    "out[k : k + 5] ^= out[n : n + 5] + a[:5]",
    "out[:6].reshape(2, 3)[:] = {u}",
    "out[{i} :].fill({x})",
    "t = np.empty(3)\nt.fill({x})\nt[{i}] = {x}\nuse(t @ (1, 2, 3))",
    "t = np.empty_like({u})\nalias = t\nt[:] = {u}\nalias += {u}\nuse(t[{i}])",
    "t = {p}\nt -= {x}\nuse(abs(t))",
    "z[{i}] *= ib.complex128({x}, 1)",
)
TEMPLATES = (*_ELEMENTWISE, *_INTEGERS, *_FLOATS, *_COMPLEX, *_SEQUENCES, *_STATEMENTS)


@dataclass(frozen=True)
class Source:
    text: str
    parameters: tuple[str, ...]
    cooperates, trips = False, 400


def generate(random):
    return _Writer(random).source()


class _Writer:
    def __init__(self, random):
        self.random, self.lines, self.takes_arrays = random, [], False

    def __getitem__(self, field):
        """Some source for a field of a template."""
        if field == "name":
            return len(self.lines)
        if field in _NUMBER_OR_ARRAY:
            return self.fill(_NUMBER_OR_ARRAY[field][self.takes_arrays])
        return self.fill(self.random.choice(_FIELDS[field]))

    def fill(self, template):
        return template.format_map(self)

    def source(self):
        forms = {
            self.elementwise: _ELEMENTWISE,
            self.integer: _INTEGERS,
            self.real: _FLOATS,
            self.complex: _COMPLEX,
            self.sequence: _SEQUENCES * 2,
            self.statement: _STATEMENTS * 4,
        }
        for emit in self.random.choices(list(forms), list(map(len, forms.values())), k=3):
            self.takes_arrays = self.random.random() < 0.4
            emit(self.random.choice(forms[emit]))
        body = "\n".join(["total = out[0]", *self.lines, "out[0] = total"])
        body = textwrap.indent(re.sub(r"\buse\(", "total = total * 3 + int(", body), "    ")
        words = set(re.findall(r"\w+", body))
        parameters = tuple(name for name in PARAMETERS if name in words)
        text = _IMPORTS + _PAIR * ("Pair" in words)
        return Source(f"{text}\ndef kernel({', '.join(parameters)}):\n{body}\n", parameters)

    def statement(self, template):
        self.lines.append(self.fill(template))

    def integer(self, template):
        """It may also be an index, of which the prover has to know the range."""
        index = self.random.choice(["", "", "a[{}]", "a[{} % 5]", "a[min({}, len(a) - 1)]"])
        value = f"int({self.fill(template)})"
        self.lines.append(f"use({index.format(value) or value})")

    def real(self, template):
        self.statement(f"use({_coarse(template)})")

    def complex(self, template):
        self.statement(f"c = {template}\nuse({_coarse('c.real')})\nuse({_coarse('c.imag')})")

    def sequence(self, template):
        self.statement(f"for item{{name}} in {template}:\n    use({_coarse('item{name}')})")

    def elementwise(self, template):
        (self.sequence if self.takes_arrays else self.real)(template)


def _coarse(value):
    return f"float({value}) * 64 + 0.3183"
