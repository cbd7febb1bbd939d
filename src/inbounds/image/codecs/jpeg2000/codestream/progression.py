"""Progression orders, which decide the order of a tile's packets (B.12)."""

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.image.codecs.jpeg2000.codestream.markers import component_index, index_size
from inbounds.image.codecs.jpeg2000.codestream.packets import PacketReader
from inbounds.image.codecs.jpeg2000.codestream.parameters import Progression, TileCodingStyle
from inbounds.image.codecs.jpeg2000.codestream.precincts import Precinct
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.limits import MAX_COMPONENTS, MAX_LEVELS
from inbounds.image.core.byte_reader import ByteReader
from inbounds.kernels import heap_sort

_STEPS_TO_SORT = 16  # The steps that are charged for each precinct.


@ib.struct
class ProgressionVolume:
    """The packets that one progression covers, apart from those that have already come (A.6.6)."""

    first_resolution: int
    first_component: int
    layers: int
    end_resolution: int
    end_component: int
    progression: int

    @staticmethod
    def read(fields: ib.Array, components: int) -> "ProgressionVolume":
        size = index_size(components)
        first, end = component_index(fields, 1, components), component_index(fields, 4 + size, components)
        layers = big_endian(fields, 1 + size, 2)
        return ProgressionVolume(
            fields[0], first, layers, fields[3 + size], end if end else MAX_COMPONENTS, fields[-1]
        )

    def holds(self, precinct: Precinct) -> ib.Number:
        return (
            self.first_resolution <= precinct.number < self.end_resolution
            and self.first_component <= precinct.component < self.end_component
        )

    def sort(self, precincts: ib.Array) -> None:
        for precinct in precincts:
            precinct.rank(self.progression)
        heap_sort(precincts)

    def end_of_run(self, precincts: ib.Array, first: int) -> int:
        """Return the end of the run of sorted precincts, from `first`, that the loop over layers encloses."""
        if self.progression == Progression.LRCP:
            return len(precincts)
        end = first + 1
        if self.progression == Progression.RLCP:
            while end < len(precincts) and precincts[end].number == precincts[first].number:
                end += 1
        return end


@ib.function
def read_packets(
    reader: ByteReader,
    packets: PacketReader,
    precincts: ib.Array,
    style: TileCodingStyle,
    poc_entries: ib.Array,
    layers: int,
    reads_all: bool,
) -> bool:
    """Read all of a tile's packets, or up to the last that is wanted. Return False if that fails."""
    size = 5 + 2 * index_size(packets.components)
    if len(poc_entries) % size:
        return reader.fail(Jpeg2000Error.POC, style.at)
    wanted = int(reads_all)  # With one more than there are packets, the count never reaches 0.
    for each in precincts:
        wanted += min(layers, style.layers) if each.is_wanted else 0

    for at in range(0, max(len(poc_entries), 1), size):
        volume = ProgressionVolume(0, 0, style.layers, MAX_LEVELS + 1, MAX_COMPONENTS, style.progression)
        if len(poc_entries):
            volume = ProgressionVolume.read(poc_entries[at:][:size], packets.components)
        if volume.progression > Progression.CPRL:
            return reader.fail(Jpeg2000Error.POC, style.at)
        if not reader.spend(_STEPS_TO_SORT * len(precincts), style.at):
            return False
        volume.sort(precincts)

        first: int = 0
        while first < len(precincts):
            run = precincts[first : volume.end_of_run(precincts, first)]
            first += len(run)
            # A run's last precinct comes before the next run, and before the first of its own next layer.
            is_followed = first < len(precincts) and precincts[first].is_wanted
            is_followed |= run[0].is_wanted and min(layers, style.layers) > 1 and len(run) > 1
            for layer in range(min(volume.layers, style.layers)):
                if not reader.spend(len(run), style.at):
                    return False
                for index in range(len(run)):
                    precinct = run[index]
                    if precinct.layer != layer or not volume.holds(precinct):
                        continue
                    if wanted == 0 or not packets.tile_data.has_packet():
                        return wanted == 0
                    is_wanted = precinct.is_wanted and layer < layers
                    precedes_wanted = run[index + 1].is_wanted if index + 1 < len(run) else is_followed
                    if not packets.read(reader, precinct, is_wanted, precedes_wanted):
                        return False
                    precinct.layer += 1
                    wanted -= is_wanted
    packets.tile_data.check_trailing_bytes(reader, packets.body_end, packets.has_eph)
    return True
