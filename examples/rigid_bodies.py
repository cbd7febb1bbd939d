"""A time step of freely spinning bodies, whose orientations are quaternions with operators."""

import math

import numpy as np

import inbounds as ib


@ib.struct
class Quaternion:
    w: ib.f32
    x: ib.f32
    y: ib.f32
    z: ib.f32

    @property
    def vector(self):
        return np.array((self.x, self.y, self.z))

    def __mul__(self, other):
        vector = self.w * other.vector + other.w * self.vector + np.cross(self.vector, other.vector)
        return Quaternion(self.w * other.w - self.vector @ other.vector, *vector)

    def normalised(self):
        length = math.hypot(self.w, self.x, self.y, self.z)
        return Quaternion(self.w / length, *(self.vector / length))


@ib.kernel
def step(orientation, spin, inertia, dt):
    """Euler's equations. `spin` and `inertia` are in each body's own frame."""
    i = ib.global_id()
    spin[i] -= np.linalg.solve(inertia[i], np.cross(spin[i], inertia[i] @ spin[i])) * dt
    orientation[i] = (orientation[i] * Quaternion(1, *(spin[i] * dt / 2))).normalised()


device, rng = ib.device("auto"), np.random.default_rng(0)
count, dt = 1000, 0.01
q, w, roots = (rng.standard_normal((count, *shape), np.float32) for shape in ((4,), (3,), (3, 3)))
inertia = roots @ roots.mT + np.eye(3, dtype=np.float32)
orientation, spin = (
    ib.to_device(q.copy().view(Quaternion.dtype)[:, 0], device),
    ib.to_device(w.copy(), device),
)
step.forall(count)(orientation, spin, ib.to_device(inertia, device), dt)

momentum = (inertia @ w[..., None])[..., 0]
w -= np.linalg.solve(inertia, np.cross(w, momentum)[..., None])[..., 0] * dt
scalar, vector = q[:, :1], q[:, 1:]
q += dt / 2 * np.hstack((-(vector * w).sum(axis=1, keepdims=True), scalar * w + np.cross(vector, w)))
q /= np.linalg.norm(q, axis=1, keepdims=True)
np.testing.assert_allclose(spin.numpy(), w, atol=1e-5)
np.testing.assert_allclose(orientation.numpy().view(np.float32).reshape(q.shape), q, atol=1e-5)
print(f"turned {count} bodies on {device}")
