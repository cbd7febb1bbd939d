"""Each format's decoder, loaded when the first of its files comes."""

import functools
import os
import threading

from inbounds.image.decoder import Decoder

# A child that was forked in the middle of an import would wait for it for ever.
_loading = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


@functools.cache
def decoder_for(is_jpeg: bool) -> type[Decoder]:
    with _loading:
        if is_jpeg:
            from inbounds.image.jpeg.decoder import JpegDecoder

            return JpegDecoder
        from inbounds.image.jpeg2000.decoder import Jpeg2000Decoder

        return Jpeg2000Decoder
