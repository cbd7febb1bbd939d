"""The torch plug-in: the image loader, and kernels as operators for autograd and `torch.compile`."""

from inbounds.plugins.crops import CenterCrop, Letterbox, PaddedCrop, RandomCrop
from inbounds.plugins.loader import BadFileWarning, ImageLoader
from inbounds.plugins.loader.geometry import Geometry
from inbounds.plugins.loader.iterables import SampleStream
from inbounds.plugins.loader.patches import Patches
from inbounds.plugins.loader.shards import Shards
from inbounds.plugins.loader.targets import Target
from inbounds.plugins.torch_attention import attention
from inbounds.plugins.torch_operators import custom_op

__all__ = [
    "BadFileWarning",
    "CenterCrop",
    "Geometry",
    "ImageLoader",
    "Letterbox",
    "PaddedCrop",
    "Patches",
    "RandomCrop",
    "SampleStream",
    "Shards",
    "Target",
    "attention",
    "custom_op",
]
