"""Conversions between floats, in integer instructions."""

from __future__ import annotations

from typing import Any

from inbounds.codegen.vulkan.routines.formats import (
    FORMATS,
    is_regular,
    magnitude,
    pack,
    pattern,
    shift_sticky,
    sign_of,
    unpack,
)
from inbounds.ir.float_formats import FloatFormat
from inbounds.ir.types import NARROW_FLOATS, UNSIGNED, bf16, f32, f64, u32
from inbounds.language.bits import bit_cast
from inbounds.language.function import function

_NARROW = {type: type.format or FloatFormat(5, 10, nan=0x7E00) for type in NARROW_FLOATS}
_SINGLE = FORMATS[f32]


@function
def convert(x: Any, to: Any, rounds_to_odd: Any = False) -> Any:
    """Converts between f32 and f64. What was rounded to odd can be rounded again to a narrow float."""
    source, form = FORMATS[x.dtype], FORMATS[to]
    sign = form.unsigned(sign_of(x) != 0) << form.width - 1
    if not is_regular(x):
        quiet = form.unsigned(magnitude(x) > source.infinity) << form.fraction_bits - 1
        return bit_cast(sign | form.infinity | quiet if magnitude(x) else sign, to)
    digits, exponent = unpack(x)
    excess = source.fraction_bits - form.fraction_bits
    if to is f64:
        return pack(form.unsigned(digits) << 2 - excess, exponent, sign, form)
    if rounds_to_odd:
        lost = max(1 - form.bias - exponent, 0)  # The digits that a subnormal lacks.
        digits = shift_sticky(digits, excess + lost) << min(lost, form.fraction_bits) + excess
        exponent = max(exponent, 1 - form.bias - form.fraction_bits)
    return pack(form.unsigned(shift_sticky(digits, excess - 2)), exponent, sign, form)


@function
def widen(bits: Any, type: Any) -> Any:
    """The f32 that equals the narrow float with these bits."""
    if type is bf16:
        return bit_cast(u32(bits) << 16, f32)
    form = _NARROW[type]
    size, sign = u32(bits) & form.sign - 1, (u32(bits) & form.sign) << 32 - type.bits
    placed = size << _SINGLE.fraction_bits - form.fraction_bits
    tiny = pattern(f32(size) * 2.0 ** (1 - form.bias - form.fraction_bits))
    result = (
        placed + (_SINGLE.bias - form.bias << _SINGLE.fraction_bits) if size >> form.fraction_bits else tiny
    )
    is_special = size > form.overflow - form.has_infinity
    return bit_cast(sign | (placed | _SINGLE.infinity if is_special else result), f32)


@function
def narrow(x: Any, type: Any) -> Any:
    """The bits of the narrow float that is nearest to an f32 or f64."""
    single = convert(x, f32, True) if x.dtype is f64 else x
    form, size = _NARROW[type], magnitude(single)
    dropped, rebias = (
        _SINGLE.fraction_bits - form.fraction_bits,
        _SINGLE.bias - form.bias << _SINGLE.fraction_bits,
    )
    result = min(size - rebias + ((1 << dropped - 1) - 1) + (size >> dropped & 1) >> dropped, form.overflow)
    if type is not bf16:
        # Floats next to this one lie as far apart as the subnormals do, so adding it does the rounding.
        offset = f32(2.0 ** (1 - form.bias + dropped))
        tiny = pattern(abs(single) + offset) - pattern(offset)
        result = tiny if size < rebias + _SINGLE.least_normal else result
    result = u32(form.nan) if size > _SINGLE.infinity else result
    return UNSIGNED[type.itemsize](result | sign_of(single) >> 32 - type.bits)
