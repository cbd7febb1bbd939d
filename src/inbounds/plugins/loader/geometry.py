"""What was done to each image of a batch, for moving its boxes and points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

import inbounds as ib
from inbounds.image.pixels.framing import Framing
from inbounds.plugins.shards.table import Table

_TO_EDGES = {"XYXY": [[1, 0], [0, 1]], "XYWH": [[1, 1], [0, 1]], "CXCYWH": [[1, 1], [-0.5, 0.5]]}
"""For each format of boxes, the matrix that takes its two numbers along an axis to the two edges."""


@dataclass(eq=False)
class Geometry(Table):
    """NumPy arrays with a row for each image of a batch.

    Coordinates are those of the upright image with `orient=True`, and otherwise of its stored pixels. The
    pixel in row `i` and column `j` covers x from `j` to `j + 1`, and y from `i` to `i + 1`.
    """

    indices: ib.Array
    """The image's index in a sequence or an iterable."""
    sizes: ib.Array
    """The (height, width) of the image."""
    orientations: ib.Array
    """The Exif orientation that was applied, or 1."""
    regions: ib.Array
    """The crop (y0, x0, y1, x1)."""
    turns: ib.Array
    """The quarter turns, anticlockwise."""
    flips: ib.Array
    """Whether it was then mirrored, left to right."""
    output_sizes: ib.Array
    matrices: ib.Array
    """The 3 by 3 matrix that takes a column (x, y, 1) of the image to one of the tensor."""

    @classmethod
    def of(cls, indices: ib.Array, framing: Framing, size: tuple[int, int]) -> Self:
        symmetries, corners = framing.output_symmetries(), framing.regions[:, 1::-1]
        extents, count = framing.regions[:, :1:-1] - corners, len(corners)
        # These rows take (x, y, 1) to the fractions of the way across and down the crop.
        rows = np.dstack([np.broadcast_to(np.eye(2), (count, 2, 2)), -corners]) / extents[..., None]
        rows = np.where(symmetries[:, :1, None], rows[:, ::-1], rows)
        rows = np.where(symmetries[:, :0:-1, None], (0, 0, 1) - rows, rows) * np.array(size[::-1])[:, None]
        matrices = np.hstack([rows, np.broadcast_to((0, 0, 1), (count, 1, 3))])
        chosen = framing.orientations, framing.regions, framing.turns, framing.flips[:, 1]
        return cls(indices.copy(), framing.sizes, *chosen, np.tile(size, (count, 1)), matrices)

    def move_points(self, points: Sequence[Any]) -> list[torch.Tensor]:
        """Given rows (x, y) for each image, return a tensor of their places in the batch's image.

        Further columns, such as a keypoint's visibility, stay as they are. A point may land outside.
        """
        return self._moved(points, 1, False)

    def move_boxes(self, boxes: Sequence[Any], clip: bool = True) -> list[torch.Tensor]:
        """Do `move_points` for rows (x0, y0, x1, y1). With `clip`, a box outside the crop gets no area.

        torchvision's `BoundingBoxes` may be XYXY, XYWH or CXCYWH, and are returned as such.
        """
        moved = self._moved(list(map(_as_corners, boxes)), 2, clip)
        for at, each in enumerate(boxes):
            if hasattr(each, "canvas_size"):
                if (canvas := tuple(each.canvas_size)) != (size := tuple(self.sizes[at].tolist())):
                    raise ValueError(
                        f"the boxes of image {at} have the canvas {canvas}, but its size is {size}"
                    )
                rows = (moved[at].double() @ _to_corners(each).inverse().to(each.device)).float()
                moved[at] = type(each)(
                    rows, format=each.format, canvas_size=tuple(self.output_sizes[at].tolist())
                )
        return moved

    def _moved(self, given: Sequence[Any], points: int, clip: bool) -> list[torch.Tensor]:
        if len(given) != len(self):
            raise ValueError(f"there are {len(self)} images, but coordinates for {len(given)}")
        moved = []
        for each, matrix, size in zip(given, self.matrices, self.output_sizes, strict=True):
            tensor = each if isinstance(each, torch.Tensor) else torch.from_numpy(np.array(each, np.float64))
            rows = np.array(tensor.detach().cpu().double().numpy())
            rows = rows.reshape(0, 2 * points) if rows.shape == (0,) else rows
            if rows.ndim == 0 or rows.shape[-1] < 2 * points:
                raise ValueError(f"a row needs {2 * points} coordinates, but the shape is {rows.shape}")
            places = rows[..., : 2 * points].reshape(-1, points, 2) @ matrix[:2, :2].T + matrix[:2, 2]
            places = np.sort(places.clip(0, size[::-1]) if clip else places, axis=1)
            rows[..., : 2 * points] = places.reshape(*rows.shape[:-1], 2 * points)
            moved.append(torch.from_numpy(rows).to(tensor.device, torch.float32))
        return moved


def _as_corners(boxes: Any) -> Any:
    if not hasattr(boxes, "canvas_size"):
        return boxes
    return boxes.as_subclass(torch.Tensor).double() @ _to_corners(boxes).to(boxes.device)


def _to_corners(boxes: Any) -> torch.Tensor:
    """Return the matrix that takes the rows of a `BoundingBoxes` to (x0, y0, x1, y1)."""
    if (name := boxes.format.name) not in _TO_EDGES:
        raise ValueError(f"boxes in the format {name} cannot be moved: give their corners to `move_points`")
    return torch.from_numpy(np.kron(np.array(_TO_EDGES[name]), np.eye(2)))
