"""Decodes arithmetic-coded scans (F.2.4, G.2 and H.2), with a thread for each restart interval.

Every decision depends on the one before, so the host and a GPU run the same kernels, in thread blocks of one.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, ComponentPlane, ScanDamage, report_damage
from inbounds.image.codecs.jpeg.entropy.coefficients import SpectralBand
from inbounds.image.codecs.jpeg.entropy.qm import ENTRIES, QmDecoder
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData, UnitCursor, zero_predictions

_AREA_CONTEXTS = 256
"""The room for the statistics of one table, which has at most 245 contexts."""
_DC_X1, _LOW_X2, _HIGH_X2, _LOSSLESS_X1, _LARGE_LOSSLESS_X1 = 20, 189, 217, 100, 129
"""The first contexts of the magnitude categories (tables F.4, F.5 and H.3)."""
_X_TO_M = 14
"""The distance from a magnitude category's context to that of the bits below its leading one."""
_TOO_LARGE = 1 << 15
"""The least Sz, which is a magnitude less one, that has no category."""
_ZERO, _SMALL, _LARGE = 0, 1, 3
"""The conditioning categories of a difference. A negative one has the next number."""

_IMPLIED_BITS, _UNITS_PER_IMPLIED_BIT = 1 << 13, 64
"""An encoder drops an interval's last zero bytes, so a decoder reads on past its end. A flat end of an image
takes a few thousand such bits until its contexts have adapted, and then a bit for every 512 blocks or more.
More than these numbers allow is damage. So the work on a block's coefficients is paid for in bytes."""
_BITS_PAST_A_CUT = 32
"""Enough bits to finish a scan that lacks only the marker after it. Any more would give noise."""


@ib.struct
class _StatisticalModel:
    """Decodes the values of a restart interval from binary decisions."""

    qm: QmDecoder
    statistics: ib.Array
    limit: int
    """The bit position past which the interval is too short."""
    is_valid: bool

    def __init__(self, coded: EntropyData, cursor: UnitCursor) -> None:
        interval, scan = cursor.interval, cursor.scan
        self.qm, self.is_valid = QmDecoder(coded.words, interval.start, interval.end), True
        self.statistics = ib.shared((2 * MAX_COMPONENTS, _AREA_CONTEXTS), ib.u32)
        for area in self.statistics[: scan.table_count]:
            for label in range(_AREA_CONTEXTS):
                area[label] = ENTRIES[0]
        units = min(scan.restart_interval, scan.mcus) * scan.units
        has_bit_per_unit = scan.is_refinement and scan.spectral_start == 0
        implied = _IMPLIED_BITS + (units if has_bit_per_unit else units // _UNITS_PER_IMPLIED_BIT)
        self.limit = 8 * interval.end + (_BITS_PAST_A_CUT if interval.is_cut else implied)

    def accepts(self, coded: EntropyData, cursor: UnitCursor) -> bool:
        """Return whether the unit just read was valid and complete, and report it if not."""
        interval, is_overrun = cursor.interval, self.qm.position > self.limit
        if self.is_valid and not is_overrun:
            return True
        # A cut has been reported by `split_scans`, and explains any invalid codes near it.
        if not (interval.is_cut or interval.on_overrun == ScanDamage.TOLERATED):
            byte = min(self.qm.position >> 3, interval.end) - interval.start
            kind = ScanDamage.SHORT if byte == interval.end - interval.start else ScanDamage.INVALID
            report_damage(coded.damage, cursor.scan.image, cursor.index, byte, kind)
        return False

    def difference(self, selector: ib.i32, s0: ib.Number, x1: ib.Number) -> ib.i32:
        """Decode a DC or lossless difference, with the contexts that start at `s0` and `x1` (figure F.19)."""
        area = self.statistics[selector]
        if not self.qm.decision(area, s0):
            return ib.i32(0)
        sign = self.qm.decision(area, s0 + 1)
        size = self._size(area, x1, ib.i32(1)) if self.qm.decision(area, s0 + 2 + sign) else ib.i32(0)
        return ~size if sign else size + 1

    def decode_first(self, selector: ib.i32, kx: ib.i32, band: SpectralBand, block: ib.Array) -> ib.u64:
        """Decode a block's band in a sequential or first scan (figure F.20), and return its mask."""
        area, k, found = self.statistics[selector], band.first, ib.u64(0)
        while k <= band.last and not self.qm.decision(area, 3 * k - 3):
            while not self.qm.decision(area, 3 * k - 2):
                k += 1
                if k > band.last:
                    self.is_valid = False
                    return found
            sign, size = self.qm.fixed_decision(), self.qm.decision(area, 3 * k - 1)
            if size and self.qm.decision(area, 3 * k - 1):
                size = self._size(area, _LOW_X2 if k <= kx else _HIGH_X2, ib.i32(2))
            block[k] = (~size if sign else size + 1) * band.bit_value
            found |= ib.u64(1) << k
            k += 1
        return found

    def decode_refinement(
        self, selector: ib.i32, band: SpectralBand, block: ib.Array, mask: ib.u64
    ) -> ib.u64:
        """Decode a block's band in a refinement scan (G.1.3.3), and return the mask of its new coefficients.

        The block cannot end before the last coefficient in `mask`, which are those that are not zero.
        """
        area, k, found = self.statistics[selector], band.first, ib.u64(0)
        nonzeros = mask & band.mask
        while k <= band.last and (nonzeros >> k != 0 or not self.qm.decision(area, 3 * k - 3)):
            while not (nonzeros >> k & 1 or self.qm.decision(area, 3 * k - 2)):
                k += 1
                if k > band.last:
                    self.is_valid = False
                    return found
            if nonzeros >> k & 1:
                step = band.bit_value * self.qm.decision(area, 3 * k - 1)
                block[k] += step if block[k] > 0 else -step
            else:
                block[k] = -band.bit_value if self.qm.fixed_decision() else band.bit_value
                found |= ib.u64(1) << k
            k += 1
        return found

    def _size(self, area: ib.Array, x: ib.Number, least: ib.i32) -> ib.i32:
        """Decode an Sz of at least `least`, with the categories from context `x` on (figures F.23, F.24)."""
        label, leading = ib.i32(x), least
        while self.qm.decision(area, label):
            label, leading = label + 1, leading << 1
            if leading == _TOO_LARGE:
                self.is_valid = False
                return ib.i32(0)
        size = ib.i32(1)
        while size < leading:
            size = size << 1 | self.qm.decision(area, label + _X_TO_M)
        return size


@ib.function
def _category(difference: ib.i32, bounds: ib.i32) -> ib.i32:
    """Classify a difference by the bounds U and L, which are the halves of a byte (F.1.4.4.1.2)."""
    if 2 * abs(difference) <= 1 << (bounds & 15):
        return ib.i32(_ZERO)
    return ib.i32(_LARGE if abs(difference) > 1 << (bounds >> 4) else _SMALL) + (difference < 0)


@ib.kernel
def decode_coefficients(
    coefficients: ib.Array, masks: ib.Array, planes: ib.Array, coded: EntropyData, order: ib.Array
) -> None:
    """Decode one wave of sequential or progressive scans. The coefficients and the masks start as zeros."""
    cursor = UnitCursor(coded, order[ib.block_id()])
    scan, model, band = cursor.scan, _StatisticalModel(coded, cursor), SpectralBand(cursor.scan, 0)
    predictions, categories = zero_predictions(), zero_predictions()
    band.first = max(band.first, 1)
    while cursor.has_unit:
        plane, component = cursor.plane(planes), cursor.component
        block = cursor.block(coefficients, plane)
        if scan.spectral_start == 0 and scan.is_refinement:
            block[0] |= model.qm.fixed_decision() * band.bit_value
        elif scan.spectral_start == 0:
            selector = scan.dc_selector(cursor.unit)
            difference = model.difference(selector, 4 * categories[component], _DC_X1)
            categories[component] = _category(difference, scan.conditioning_of(selector))
            predictions[component] += difference
            block[0] = predictions[component] * band.bit_value
        if scan.spectral_end > 0:
            _decode_band(model, cursor, band, block, masks[plane.first_mask :])
        if not model.accepts(coded, cursor):
            if not scan.is_refinement:
                for k in range(scan.spectral_start, scan.spectral_end + 1):
                    block[k] = 0
            return
        cursor.advance()


@ib.function
def _decode_band(
    model: _StatisticalModel, cursor: UnitCursor, band: SpectralBand, block: ib.Array, masks: ib.Array
) -> None:
    """Decode a block's AC coefficients. Scans of other bands may be using its mask at the same time."""
    scan, selector = cursor.scan, cursor.scan.ac_selector(cursor.unit)
    if scan.is_refinement:
        found = model.decode_refinement(selector, band, block, ib.atomic_load(masks, cursor.mcu))
    else:
        found = model.decode_first(selector, scan.conditioning_of(selector), band, block)
    if found and scan.spectral_start > 0:
        ib.atomic_or(masks, cursor.mcu, found)


@ib.kernel
def decode_differences(differences: ib.Array, planes: ib.Array, coded: EntropyData, order: ib.Array) -> None:
    """Decode lossless scans, in which the differences to the left and above condition each (H.1.2.3)."""
    cursor = UnitCursor(coded, order[ib.block_id()])
    model = _StatisticalModel(coded, cursor)
    half_range = ib.i32(-_TOO_LARGE)  # 16 bits lose the sign that the encoder gives to this difference.
    while cursor.has_unit:
        selector = cursor.scan.dc_selector(cursor.unit)
        left, above = tuple(
            _category(half_range if each == -_TOO_LARGE else each, cursor.scan.conditioning_of(selector))
            for each in _neighbours(differences, cursor, cursor.plane(planes))
        )
        x1 = _LARGE_LOSSLESS_X1 if above >= _LARGE else _LOSSLESS_X1
        difference = model.difference(selector, 4 * (5 * left + above), x1)
        if not model.accepts(coded, cursor):
            return
        differences[cursor.place] = difference
        half_range = difference if abs(difference) == _TOO_LARGE else half_range
        cursor.advance()


@ib.function
def _neighbours(differences: ib.Array, cursor: UnitCursor, plane: ComponentPlane) -> tuple[ib.i32, ib.i32]:
    """Return the differences to the left of the current unit and above it, or 0 outside the interval."""
    scan, at = cursor.scan, cursor.place
    _, x, y = scan.unit_position(cursor.unit)
    across, down = scan.span(plane.x), scan.span(plane.y)
    left, above = ib.i32(0), ib.i32(0)
    if x or cursor.column:
        left = ib.i32(differences[at - 1 - (0 if x else scan.units - across)])
    if y or cursor.mcu - scan.mcus_per_row >= cursor.interval.first_mcu:
        above = ib.i32(
            differences[at - across - (0 if y else scan.mcus_per_row * scan.units - across * down)]
        )
    return left, above
