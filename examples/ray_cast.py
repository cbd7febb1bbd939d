"""A depth image of triangles, by rays that walk a tree of bounding boxes."""

import math

import numpy as np

import inbounds as ib

NODE = np.dtype([("low", "f4", 3), ("high", "f4", 3), ("children", "i4", 2), ("face", "i4")], align=True)
EYE = np.float32([0, 0, -3])


@ib.function
def candidates(nodes, direction):
    """The faces whose boxes a ray meets. A tree too deep for the stack would be a `BoundsError`."""
    stack, top = ib.local(32, ib.i32), 1
    stack[0] = 0
    while top:
        top -= 1
        node = nodes[stack[top]]
        one, other = (node.low - EYE) / direction, (node.high - EYE) / direction
        if np.minimum(one, other).max() > np.maximum(one, other).min():
            continue
        if node.face >= 0:
            yield node.face
        else:
            stack[top], stack[top + 1] = node.children
            top += 2


@ib.function
def distance(triangle, direction):
    """How far along a ray a triangle lies, by the method of Möller and Trumbore."""
    a, b, c = triangle
    ab, ac, offset = b - a, c - a, EYE - a
    p, q = np.cross(direction, ac), np.cross(offset, ab)
    u, v, t = np.array((offset @ p, direction @ q, ac @ q)) / (ab @ p)
    return t if u >= 0 and v >= 0 and u + v <= 1 and t > 0 else math.inf


@ib.kernel
def cast(depth, directions, nodes, triangles):
    y, x = ib.global_id(0), ib.global_id(1)
    ray = directions[y, x]
    depth[y, x] = min((distance(triangles[face], ray) for face in candidates(nodes, ray)), default=math.inf)


def build(nodes, triangles, faces):
    """Appends the tree of some faces, halved along the longest side of their box, and gives its root."""
    root, low, high = len(nodes), triangles[faces].min((0, 1)), triangles[faces].max((0, 1))
    nodes.append((low, high, (0, 0), faces[0]))
    if len(faces) > 1:
        ordered = faces[np.argsort(triangles[faces, 0, np.argmax(high - low)])]
        nodes[root] = low, high, [build(nodes, triangles, half) for half in np.array_split(ordered, 2)], -1
    return root


device, rng, tree = ib.device("auto"), np.random.default_rng(0), []
triangles = np.float32(rng.uniform(-1, 1, (41, 1, 3)) + rng.uniform(-0.5, 0.5, (41, 3, 3)))
build(tree, triangles, np.arange(len(triangles)))
across, down = np.meshgrid(np.linspace(-0.4, 0.4, 16), np.linspace(-0.3, 0.3, 12))
directions = np.stack((across, down, np.ones_like(down)), axis=-1, dtype=np.float32)

depth = ib.empty(down.shape, ib.f32, device)
arrays = directions, np.array(tree, NODE), triangles
cast.forall(depth.shape)(depth, *(ib.to_device(each, device) for each in arrays))

# A helper is also plain Python, so it can try every triangle for a row of the image.
expected = [min(distance(triangle, ray) for triangle in triangles) for ray in directions[6]]
np.testing.assert_allclose(depth.numpy()[6], expected, rtol=1e-4)
print(f"{np.isfinite(depth.numpy()).sum()} of {down.size} rays hit a triangle on {device}")
