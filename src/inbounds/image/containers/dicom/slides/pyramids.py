"""Groups the instances of a series into pyramids and associated images, and those into levels and pages."""

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.slides.attributes import SlideAttributes
from inbounds.image.containers.dicom.slides.planes import Layout, Matrix, Plane

BASELINE = "Baseline"
_ROLES = {"VOLUME": BASELINE, "THUMBNAIL": "Thumbnail", "LABEL": "Label", "OVERVIEW": "Macro"}
"""The name of a series for each third value of ImageType, as Aperio's files have them."""
_OTHER = "Other"
_AREA_TOLERANCE = 0.02

Page = list[Plane]
"""The planes that make a page. There are several only if sparse instances share its tiles among them."""


class Pyramid:
    """The matrices that show one area, by size. An associated image has one size."""

    def __init__(self, role: str, first: Matrix) -> None:
        self.role, self.first = role, first
        self._levels: dict[tuple[int, ...], tuple[Layout, dict[tuple[str, tuple[float, int]], Page]]] = {}
        self._matrices: list[Matrix] = []
        self.add(first)

    def takes(self, role: str, matrix: Matrix) -> bool:
        """Whether a matrix is a further level, or has further pages or tiles of a level."""
        if role != self.role or not _shows_same_area(self.first, matrix):
            return False
        if matrix.layout[:2] not in self._levels:
            return role == BASELINE
        layout, pages = self._levels[matrix.layout[:2]]
        return layout == matrix.layout and not any(
            plane.overlaps(other)
            for plane in matrix.planes
            for other in pages.get((plane.path, plane.depth), ())
        )

    def add(self, matrix: Matrix) -> None:
        _, pages = self._levels.setdefault(matrix.layout[:2], (matrix.layout, {}))
        for plane in matrix.planes:
            pages.setdefault((plane.path, plane.depth), []).append(plane)
        self._matrices.append(matrix)

    def has_file(self, name: str | None) -> bool:
        return any(part.source.name == name for matrix in self._matrices for part in matrix.parts)

    def paths(self) -> dict[str, str]:
        """The name of each optical path that has frames, by its identifier, in the order of the pages."""
        used = dict.fromkeys(plane.path for matrix in self._matrices for plane in matrix.planes)
        names: dict[str, str] = {}
        for matrix in sorted(
            self._matrices, key=lambda each: (-each.layout.width, each.order, _first_path(each))
        ):
            names |= {path: name or path for path, name in matrix.path_names.items() if path not in names}
        return {path: names.get(path, path) for path in (*names, *used) if path in used}

    def levels(self) -> tuple[int, int, list[tuple[Layout, dict[int, Page]]]]:
        """The numbers of paths and of focal planes, and each level's layout and the pages that it has."""
        numbers = {path: number for number, path in enumerate(self.paths())}
        stacks = [Counter(path for path, _ in pages) for _, pages in self._levels.values()]
        if all(
            len(each) == 1 for each in stacks
        ):  # Writers may give the only path of each level another name.
            numbers = dict.fromkeys(numbers, 0)
        depths, found = max(max(each.values()) for each in stacks), []
        for layout, pages in self._levels.values():
            numbered = {
                numbers[path] * depths + depth: pages[key]
                for path, keys in itertools.groupby(sorted(pages), operator.itemgetter(0))
                for depth, key in enumerate(keys)
            }
            found.append((layout, numbered))
        return max(numbers.values()) + 1, depths, found


def _first_path(matrix: Matrix) -> tuple[int, str]:
    """A key that sorts identifiers which are numbers by their values."""
    return len(path := matrix.planes[0].path), path


def _shows_same_area(base: Matrix, matrix: Matrix) -> bool:
    """A PyramidUID would say, but some writers give one to each optical path or level."""
    if base.pyramid == matrix.pyramid or not (base.pyramid and matrix.pyramid):
        return True
    own, other = (np.multiply(each.layout[:2], each.spacing) for each in (base, matrix))
    tolerance = _AREA_TOLERANCE * own.max() + max(matrix.spacing)
    origins = zip(base.origin, matrix.origin, strict=True)
    return not any(abs(one - two) > tolerance for one, two in (*zip(own, other, strict=True), *origins))


def _matrices(
    instances: Instances, limits: Limits, tolerate: Callable[[DecodeError], None]
) -> Iterator[tuple[str, Matrix]]:
    """Yield each instance or concatenation, with its role."""
    attributes, seen = SlideAttributes(instances), set()
    groups: dict[tuple[str, str | int], list[int]] = defaultdict(list)
    for file in np.flatnonzero(instances.is_image).tolist():
        flavour = (*attributes.text(file, "ImageType").upper().split("\\")[2:], "VOLUME")[0]
        # A copy of a file is passed over. Careless writers give one UID to all their levels.
        size = [
            attributes.integer(file, each, 0) for each in ("TotalPixelMatrixColumns", "InConcatenationNumber")
        ]
        key = attributes.text(file, "SOPInstanceUID") or file, flavour, *size, *attributes.path_names(file)
        if key not in seen:
            seen.add(key)
            groups[_ROLES.get(flavour, _OTHER), attributes.text(file, "ConcatenationUID") or file].append(
                file
            )
    for (role, _), files in groups.items():
        try:
            yield role, Matrix(attributes, files, limits)
        except DecodeError as error:
            tolerate(error)


def list_pyramids(
    instances: Instances, chosen: str | None, limits: Limits, tolerate: Callable[[DecodeError], None]
) -> dict[str, Pyramid]:
    """Name the images of a series. The pyramid that has the `chosen` file, or the largest, comes first."""
    matrices = _matrices(instances, limits, tolerate)
    pyramids: list[Pyramid] = []
    for role, matrix in sorted(matrices, key=lambda each: -each[1].layout.height * each[1].layout.width):
        if pyramid := next((each for each in pyramids if each.takes(role, matrix)), None):
            pyramid.add(matrix)
        else:
            pyramids.append(Pyramid(role, matrix))
    order, counts, named = [*_ROLES.values(), _OTHER], Counter[str](), {}
    for pyramid in sorted(pyramids, key=lambda each: (order.index(each.role), not each.has_file(chosen))):
        counts[role := pyramid.role] += 1
        named[role if counts[role] == 1 else f"{role} {counts[role]}"] = pyramid
    return named
