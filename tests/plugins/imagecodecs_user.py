"""A program that has zarr and imagecodecs, and cannot import inbounds. `python imagecodecs_user.py FOLDER`

It saves what it reads from each array in FOLDER/ours, and then inverts a corner of that array. It also writes
the arrays that FOLDER/theirs.json describes, from the samples beside it.
"""

import dataclasses
import importlib.metadata
import importlib.util
import json
import sys
from pathlib import Path

import numpy as np


def forget_inbounds():
    sys.modules["inbounds"] = None
    found = [each for package in importlib.metadata.distributions() for each in package.entry_points]
    others = importlib.metadata.EntryPoints(each for each in found if not each.value.startswith("inbounds"))
    importlib.metadata.entry_points = lambda **wanted: others.select(**wanted)


def register_imagecodecs():
    """Its releases for Python 3.11 have only the class for format 2, so that is wrapped for format 3."""
    import imagecodecs.numcodecs
    import zarr

    imagecodecs.numcodecs.register_codecs(["imagecodecs_htj2k"], verbose=False)
    if importlib.util.find_spec("imagecodecs.zarr"):
        return importlib.import_module("imagecodecs.zarr").register_codecs(["htj2k"])

    @dataclasses.dataclass(frozen=True)
    class Htj2k(zarr.abc.codec.ArrayBytesCodec):
        is_fixed_size = False
        options: str

        @classmethod
        def from_dict(cls, data):
            return cls(json.dumps(data["configuration"]))

        def to_dict(self):
            return {"name": "imagecodecs_htj2k", "configuration": json.loads(self.options)}

        async def _decode_single(self, data, spec):
            samples = imagecodecs.numcodecs.Htj2k(**json.loads(self.options)).decode(data.to_bytes())
            assert samples.dtype == spec.dtype.to_native_dtype()
            return spec.prototype.nd_buffer.from_numpy_array(samples.reshape(spec.shape))

        async def _encode_single(self, chunk, spec):
            data = imagecodecs.numcodecs.Htj2k(**json.loads(self.options)).encode(chunk.as_numpy_array())
            return spec.prototype.buffer.from_bytes(data)

        def compute_encoded_size(self, *_):
            raise NotImplementedError

    zarr.registry.register_codec("imagecodecs_htj2k", Htj2k)


def main(folder):
    forget_inbounds()
    register_imagecodecs()
    import zarr

    for path in sorted(folder.glob("ours/*.zarr")):
        array = zarr.open_array(path)
        np.save(path.with_suffix(".npy"), array[...])
        corner = (slice(3),) * array.ndim
        array[corner] = array[corner] ^ 1
    for name, (chunks, options, others) in json.loads((folder / "theirs.json").read_text()).items():
        if others.get("zarr_format") == 2:
            codecs = {"compressors": {"id": "imagecodecs_htj2k", **options}}
        else:
            codecs = {
                "serializer": {"name": "imagecodecs_htj2k", "configuration": options},
                "compressors": None,
            }
        data = np.load(folder / f"{name}.npy")
        zarr.create_array(folder / f"{name}.zarr", data=data, chunks=tuple(chunks), **codecs, **others)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
