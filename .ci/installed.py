"""What `installs` runs in each new environment: a kernel, a caught bug, and a picture through the codec."""

import sys
from importlib import resources
from pathlib import Path
from typing import assert_type

import numpy as np

import inbounds as ib


@ib.kernel
def gather(out: ib.Array, source: ib.Array, index: ib.Array) -> None:
    out[ib.global_id()] = source[index[ib.global_id()]]


assert Path(ib.__file__).is_relative_to(sys.prefix), ib.__file__
for package, folder in ("image", "samples"), ("image", "container_samples"), ("compression", "samples"):
    assert any(resources.files(f"inbounds.{package}").joinpath(folder).iterdir())

out, source = np.zeros(2), np.arange(10.0)
gather.forall(2)(out, source, np.array([7, 3]))
assert out.tolist() == [7, 3]
try:
    gather.forall(2)(out, source, np.array([7, 10]))
except ib.BoundsError as error:
    assert error.index == 10
else:
    sys.exit("the index out of bounds was not caught")

picture = np.random.default_rng(0).integers(256, size=(70, 90, 3), dtype=np.uint8)
np.save("picture.npy", picture)
Path("picture.j2c").write_bytes(ib.image.encode(picture, "htj2k"))
assert assert_type(ib.image.info("picture.j2c"), ib.image.ImageInfo).format == "htj2k"
