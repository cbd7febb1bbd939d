"""The torch loader, whose threads read and decode the next batches while a training loop works."""

from inbounds.image.core.extras import require

require("torch", "`inbounds.plugins.torch`")

from inbounds.plugins.loader.api import BadFileWarning, ImageLoader  # noqa: E402

__all__ = ["BadFileWarning", "ImageLoader"]
