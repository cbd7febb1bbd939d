"""The serial part of the block encoder: a thread takes a code-block from its bit-planes to its bytes."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import Coded
from inbounds.image.codecs.jpeg2000.encoder.part1.bit_planes import Extent, scratch_of
from inbounds.image.codecs.jpeg2000.encoder.part1.mq import Mark, MqEncoder
from inbounds.image.codecs.jpeg2000.limits import MAX_MAGNITUDE_BITS
from inbounds.image.codecs.jpeg2000.part1.block_style import kind_of
from inbounds.image.codecs.jpeg2000.part1.mq import reset_contexts
from inbounds.image.codecs.jpeg2000.part1.stripe_scan import Desk, code_pass, own_block


@ib.kernel
def encode_planes(
    slots: ib.Array,
    coded: ib.Array,
    cuts: ib.Array,
    scratch: ib.Array,
    extents: ib.Array,
    tasks: ib.Array,
    order: ib.Array,
    per_warp: int,
) -> None:
    """Unless it is empty, `cuts` gets the bytes that each pass needs. `coded` starts as zeros."""
    desk, index = Desk(), own_block(order, per_warp)
    if index < 0:
        return
    task, planes = tasks[index].copy(), extents[index, Extent.PLANES]
    own, mq = scratch_of(task, scratch, planes), MqEncoder(desk.contexts, desk.states, task.bytes_in(slots))
    group, passes = desk.group(mq, task.orientation), 3 * planes - 2
    marks = ib.local(3 * MAX_MAGNITUDE_BITS, Mark)
    reset_contexts(desk.contexts)
    for number in range(passes):
        code_pass(group, own, own.planes[(number + 2) // 3], ib.i32(kind_of(number)), task)
        marks[number] = group.mq.mark()

    codeword = group.mq.finish()
    codeword = codeword[: marks[passes - 1].cut(codeword)]
    coded[index] = Coded(len(codeword), 0, passes, task.planes - planes)
    for number in reversed(range(passes if len(cuts) else 0)):
        codeword = codeword[: marks[number].cut(codeword)]
        cuts[task.first_pass + number] = len(codeword)
