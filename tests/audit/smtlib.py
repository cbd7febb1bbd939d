"""Ways to write terms in SMT-LIB. All keep the machine's wrap-around.

`BitVectors` is exact: an operation that is wrapped to 64 bits becomes the 64-bit instruction. `Integers` is
much quicker on sums, products and quotients. It is exact for those and for constant masks; any other
operation on bits becomes an unknown function of which only `LEMMAS` are stated, so `unsat` still holds.
`Linear` does the same to products, on many of which the solver's steps become very slow.
"""

import re

from audit import terms
from audit.terms import BITWISE, CONNECTIVES, COUNTS, Variable, between, bounds, implies

# What holds of an operation's operands and result.
LEMMAS = {
    "&": lambda a, b, result: (
        "and",
        implies(("<=", 0, a), between(0, result, a)),
        implies(("<=", 0, b), between(0, result, b)),
        implies(
            ("and", ("<", a, 0), ("<", b, 0)), ("and", between(("+", a, b), result, a), ("<=", result, b))
        ),
    ),
    ">>": lambda a, _, result: (
        "and",
        implies(("<=", 0, a), between(0, result, a)),
        implies(("<", a, 0), between(a, result, -1)),
    ),
    "<<": lambda a, _, result: (
        "and",
        implies(("<=", 0, a), ("<=", a, result)),
        implies(("<=", a, 0), ("<=", result, a)),
    ),
    **dict.fromkeys(COUNTS, lambda _, type, result: between(0, result, type.bits)),
}


class _Encoding:
    """Variables are numbered as they appear, so that problems of the same shape have the same text."""

    is_exact = True

    def __init__(self, conditions):
        self.names, self.lines = {}, []
        for condition in conditions:
            self.state(condition)
        self.text = "\n".join(self.lines)

    def state(self, condition):
        self.lines.append(f"(assert {self.condition(condition)})")

    def name(self, variable):
        if variable not in self.names:
            self.names[variable] = f"v{len(self.names)}"
            self.declare(self.names[variable], variable.type)
        return self.names[variable]

    def condition(self, term):
        if isinstance(term, Variable):
            return self.name(term)
        name, *operands = term
        if name not in CONNECTIVES:
            return self.comparison(*term)
        if not operands:
            return "true" if name == "and" else "false"
        return f"({'=' if name == 'iff' else name} {' '.join(map(self.condition, operands))})"


class Integers(_Encoding):
    def __init__(self, conditions):
        self.functions, self.applied = set(), {}
        super().__init__(conditions)

    def declare(self, name, type):
        self.lines.append(f"(declare-const {name} {'Int' if type else 'Bool'})")
        if type:
            self.lines.append(f"(assert (<= {self.number(type.min)} {name} {type.max}))")

    def comparison(self, name, a, b):
        return f"({name} {self.number(a)} {self.number(b)})"

    def number(self, term):
        if isinstance(term, int):
            return str(term) if term >= 0 else f"(- {-term})"
        if isinstance(term, Variable):
            return self.name(term)
        name, a, b = term[0], *term[-2:]
        if name in ("+", "-", "*"):
            return f"({name} {self.number(a)} {self.number(b)})"
        if name == "ite":
            return f"(ite {self.condition(term[1])} {self.number(a)} {self.number(b)})"
        if name == "applied":
            return a
        if name == "wrap":
            return self.wrapped(a, b)
        if name in ("//", "%") and isinstance(b, int) and b > 0:
            return f"({'div' if name == '//' else 'mod'} {self.number(a)} {b})"
        if name in ("//", "%"):
            return self.divided(name, a, b)
        if name in ("|", "^"):
            return self.number(("-", ("+", a, b), ("*", 1 if name == "|" else 2, ("&", a, b))))
        if name == "&" and (isinstance(a, int) or isinstance(b, int)):
            return self.number(_masked(b, a) if isinstance(a, int) else _masked(a, b))
        if name in ("<<", ">>") and isinstance(b, int):
            return self.number(("*" if name == "<<" else "//", a, 1 << b))
        self.is_exact = False
        function = {"&": "bits_and", "<<": "shift_left", ">>": "shift_right"}.get(name, name)
        operands = (a, b.bits) if name in COUNTS else (a, b)
        return self.apply(function, operands, lambda result: LEMMAS[name](a, b, result))

    def wrapped(self, term, type):
        (low, high), size, text = bounds(term), 1 << type.bits, self.number(term)
        least = self.number(type.min)
        if low < type.min - size or high > type.max + size:
            return f"(+ (mod (- {text} {least}) {size}) {least})"
        result = f"(ite (< x {least}) (+ x {size}) x)" if low < type.min else "x"
        result = f"(ite (> x {type.max}) (- x {size}) {result})" if high > type.max else result
        return text if result == "x" else f"(let ((x {text})) {result})"

    def divided(self, name, a, b):
        def definition(quotient):
            rest = "-", a, ("*", b, quotient)
            return (
                "and",
                implies(("<", 0, b), between(0, rest, ("-", b, 1))),
                implies(("<", b, 0), between(("+", b, 1), rest, 0)),
                implies(("=", b, 0), ("=", quotient, a)),
                implies(
                    ("and", ("<", 0, b), ("<=", 0, a)), ("and", between(0, quotient, a), ("<=", rest, a))
                ),
            )

        quotient = self.apply("quotient", (a, b), definition)
        rest = self.number(("-", a, ("*", b, ("applied", quotient, None))))
        return quotient if name == "//" else f"(ite (= {self.number(b)} 0) 0 {rest})"

    def apply(self, function, operands, property):
        """An application of an unknown function, with what is known of the result."""
        text = f"({function} {' '.join(map(self.number, operands))})"
        if function not in self.functions:
            self.functions.add(function)
            self.lines.append(f"(declare-fun {function} (Int Int) Int)")
        if text not in self.applied:
            self.applied[text] = None
            self.state(property(("applied", text, None)))
        return text


class Linear(Integers):
    """A product of two unknowns becomes an unknown function too, of which `product_lemmas` are stated."""

    def __init__(self, conditions):
        self.products = []
        super().__init__(conditions)

    def number(self, term):
        if not _is_nonlinear(term):
            return super().number(term)
        self.is_exact = False
        a, b = (("applied", self.number(factor), None) for factor in term[1:])

        def lemmas(product):
            earlier, self.products = self.products, [*self.products, (a, b, product)]
            return "and", *product_lemmas(a, b, product, earlier)

        return self.apply("times", (a, b), lemmas)

    def wrapped(self, term, type):
        """Of a product that wraps, only the type is known."""
        if not _is_nonlinear(term):
            return super().wrapped(term, type)
        exact = "applied", self.number(term), None

        def lemmas(result):
            is_same = implies(between(type.min, exact, type.max), ("=", result, exact))
            return "and", between(type.min, result, type.max), is_same

        return self.apply("wrap", (exact, type.max), lemmas)


def _is_nonlinear(term):
    return isinstance(term, tuple) and term[0] == "*" and not any(isinstance(each, int) for each in term[1:])


def product_lemmas(a, b, product, others):
    """What holds of `product = a * b`, alone and beside `others` that share a factor."""
    yield implies(
        ("and", between(-(2**31), a, 2**31), between(-(2**31), b, 2**31)), between(-(2**62), product, 2**62)
    )
    for x, y in (a, b), (b, a):
        yield implies(("=", x, 0), ("=", product, 0))
        yield implies(("=", x, 1), ("=", product, y))
        yield implies(("and", ("<", 0, x), ("<=", 0, y)), ("<=", y, product))
        for c, d, other in others:
            for shared, z in (c, d), (d, c):
                if shared == x:
                    yield implies(("=", y, z), ("=", product, other))
                    yield implies(("and", ("<=", 0, x), ("<", y, z)), ("<=", ("+", product, x), other))
                    yield implies(("and", ("<=", 0, x), ("<", z, y)), ("<=", ("+", other, x), product))


def _masked(term, mask):
    """`term & mask`, as a sum over the mask's runs of ones."""
    if mask < 0:
        return "-", term, _masked(term, ~mask)
    runs = [(run.start(), run.end()) for run in re.finditer("1+", f"{mask:b}"[::-1])]
    return terms.total(("*", 1 << low, ("%", ("//", term, 1 << low), 1 << high - low)) for low, high in runs)


_MODULAR = {
    "+": "bvadd",
    "-": "bvsub",
    "*": "bvmul",
    **dict(zip(BITWISE, ("bvand", "bvor", "bvxor"), strict=True)),
}


class BitVectors(_Encoding):
    def declare(self, name, type):
        self.lines.append(f"(declare-const {name} {f'(_ BitVec {type.bits})' if type else 'Bool'})")

    def comparison(self, name, a, b):
        size, is_signed = _room(a, b)
        instruction = {"<": "bv{}lt", "<=": "bv{}le", "=": "="}[name].format("s" if is_signed else "u")
        return f"({instruction} {self.bits(a, size)} {self.bits(b, size)})"

    def bits(self, term, size):
        """The term modulo 2**size."""
        if isinstance(term, int):
            return f"(_ bv{term % (1 << size)} {size})"
        if isinstance(term, Variable):
            return _resized(self.name(term), term.type.bits, term.type.min < 0, size)
        name, a, b = term[0], *term[-2:]
        if name in _MODULAR:
            return f"({_MODULAR[name]} {self.bits(a, size)} {self.bits(b, size)})"
        if name == "ite":
            return f"(ite {self.condition(term[1])} {self.bits(a, size)} {self.bits(b, size)})"
        if name == "wrap":
            own = min(size, b.bits)
            return _resized(self.bits(a, own), own, b.min < 0, size)
        if name == "<<":
            own = max(size, 7)
            return _resized(f"(bvshl {self.bits(a, own)} {self.bits(b, own)})", own, False, size)
        if name in COUNTS:
            return f"(let ((x {self.bits(a, b.bits)})) {self.count(name, b.bits, size)})"
        if name != ">>" and isinstance(b, int) and b > 0 and b.bit_count() == 1:
            return self.bits(("&", a, b - 1) if name == "%" else (">>", a, b.bit_length() - 1), size)
        if name == ">>":
            own, is_signed = _room(a, 64)
            shift = f"({'bvashr' if is_signed else 'bvlshr'} {self.bits(a, own)} {self.bits(b, own)})"
            return _resized(shift, own, is_signed, size)
        return self.divided(name, a, b, size)

    def divided(self, name, a, b, size):
        own, is_signed = _room(a, b, ("//", a, b))
        zero, one = self.bits(0, own), self.bits(1, own)
        if not is_signed:
            result = f"({'bvudiv' if name == '//' else 'bvurem'} x y)"
        elif name == "%":
            result = "(bvsmod x y)"
        else:  # The machine's quotient is rounded towards zero.
            result = f"(bvsub (bvsdiv x y) (ite (= (bvsmod x y) (bvsrem x y)) {zero} {one}))"
        divisor = f"(let ((y {self.bits(b, own)})) (ite (= y {zero}) {one} y))"
        return _resized(f"(let ((x {self.bits(a, own)}) (y {divisor})) {result})", own, is_signed, size)

    def count(self, name, bits, size):
        ones = [f"(= ((_ extract {n} {n}) x) #b1)" for n in range(bits)]
        if name == "popcount":
            parts = " ".join(f"(ite {one} {self.bits(1, 7)} {self.bits(0, 7)})" for one in ones)
            return _resized(f"(bvadd {parts})", 7, False, size)
        result = self.bits(bits, size)
        for zeros, one in reversed(list(enumerate(ones if name == "ctz" else ones[::-1]))):
            result = f"(ite {one} {self.bits(zeros, size)} {result})"
        return result


def _room(*operands):
    """The fewest bits that hold each of these exactly, and whether they need a sign."""
    ends = [end for operand in operands for end in bounds(operand)]
    size = terms.width(min(ends), max(ends))
    return (size, True) if min(ends) < 0 else (max(size - 1, 1), False)


def _resized(text, bits, is_signed, size):
    if size < bits:
        return f"((_ extract {size - 1} 0) {text})"
    return text if size == bits else f"((_ {'sign' if is_signed else 'zero'}_extend {size - bits}) {text})"
