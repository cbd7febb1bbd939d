"""Executes sequences with one thread."""

import inbounds as ib
from inbounds.compression.matches import RUN, copy_match, copy_match_in_runs, copy_run
from inbounds.compression.zstd.sequences import is_valid_offset


@ib.struct
class Executor:
    """Copies a block's literals and matches to its frame's output from `start` on, as far as they fit."""

    out: ib.Array
    start: int
    literals: ib.Array
    """They are followed by `RUN` bytes that may be read."""
    size: ib.u32 = 0
    used: ib.u32 = 0

    def run(self, sequences: ib.Array, end: int) -> bool:
        """Execute some sequences, which bring the size to `end`. Return whether their offsets are valid."""
        if 0 <= self.start < len(self.out) and self.start + end + RUN <= len(self.out):
            return self._execute(sequences, has_slack=True)
        return self._execute(sequences, has_slack=False)

    def _execute(self, sequences: ib.Array, has_slack: ib.Const) -> bool:
        for k in range(len(sequences)):
            literal_length, offset, match_length = sequences[k, 0], sequences[k, 1], sequences[k, 2]
            out, at, used = self.out, self.start + self.size, int(self.used)
            match_start = at + literal_length
            self.size, self.used = self.size + literal_length + match_length, self.used + literal_length
            if has_slack:
                copy_run(out, at, self.literals, used)
                while (at := at + RUN) < match_start:
                    used += RUN
                    copy_run(out, at, self.literals, used)
            else:
                copy_clipped(out, at, self.literals[used : self.used])
                if match_start >= len(out):
                    continue
            if not is_valid_offset(offset, match_start):
                return False
            if has_slack:
                copy_match_in_runs(out, match_start, offset, match_length)
            else:
                copy_match(out, match_start, offset, min(match_length, len(out) - match_start))
        return True


@ib.function
def copy_clipped(out: ib.Array, at: int, source: ib.Array) -> None:
    """Copy as much of `source` as fits."""
    target = out[min(at, len(out)) :]
    for k in range(min(len(source), len(target))):
        target[k] = source[k]
