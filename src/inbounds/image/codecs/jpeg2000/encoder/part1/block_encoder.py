"""The serial stage of the Part 1 block encoder: a thread codes a code-block's bit-planes into bytes."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import CodedBlock
from inbounds.image.codecs.jpeg2000.encoder.part1.bit_planes import BlockStatistic, scratch_of
from inbounds.image.codecs.jpeg2000.encoder.part1.mq import MqEncoder, TruncationPoint
from inbounds.image.codecs.jpeg2000.limits import MAX_MAGNITUDE_BITS
from inbounds.image.codecs.jpeg2000.part1.block_style import pass_kind
from inbounds.image.codecs.jpeg2000.part1.mq import reset_contexts
from inbounds.image.codecs.jpeg2000.part1.stripe_scan import SharedState, block_for_thread, code_pass


@ib.kernel
def encode_planes(
    slots: ib.Array,
    coded: ib.Array,
    pass_lengths: ib.Array,
    scratch: ib.Array,
    statistics: ib.Array,
    tasks: ib.Array,
    order: ib.Array,
    per_warp: int,
) -> None:
    """Encode the code-blocks that `order` lists. `coded` starts as zeros.

    Unless it is empty, `pass_lengths` receives the bytes that are needed up to each pass.
    """
    shared, index = SharedState(), block_for_thread(order, per_warp)
    if index < 0:
        return
    task, planes = tasks[index].copy(), statistics[index, BlockStatistic.PLANES]
    own = scratch_of(task, scratch, planes)
    mq = MqEncoder(shared.contexts, shared.states, task.bytes_in(slots))
    group, passes = shared.group(mq, task.orientation), 3 * planes - 2
    points = ib.local(3 * MAX_MAGNITUDE_BITS, TruncationPoint)
    reset_contexts(shared.contexts)
    for number in range(passes):
        code_pass(group, own, own.planes[(number + 2) // 3], ib.i32(pass_kind(number)), task)
        points[number] = group.mq.truncation_point()

    codeword = group.mq.finish()
    codeword = codeword[: points[passes - 1].truncated_length(codeword)]
    coded[index] = CodedBlock(len(codeword), 0, passes, task.planes - planes)
    for number in reversed(range(passes if len(pass_lengths) else 0)):
        codeword = codeword[: points[number].truncated_length(codeword)]
        pass_lengths[task.first_pass + number] = len(codeword)
