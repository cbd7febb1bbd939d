"""The selective scan of a state-space model: `h = exp(a * dt) * h + b * dt * x`, and `y = c @ h`."""

import numpy as np

import inbounds as ib

STATES, STEPS = 4, 16  # A tile has this many of each. The arrays' sizes need not be multiples.


@ib.function
def compose(earlier, later):
    """Two steps of the form `h = decay * h + drive`, as one."""
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


@ib.kernel
def selective_scan(y, x, dt, a, b, c):
    """A block takes one channel, and carries its state from each tile of steps to the next."""
    ib.require(a.shape[1] <= STATES)
    channel = ib.block_id()
    rates, state = ib.tiles(a[channel], STATES)[0], ib.tile.zeros(STATES)
    outputs = ib.tiles(y[channel], STEPS)
    for k in range(len(outputs)):
        inputs, lengths = ib.tiles(x[channel], STEPS)[k], ib.tiles(dt[channel], STEPS)[k]
        drive = ib.tiles(b, (STATES, STEPS))[0, k] * (lengths * inputs)
        decay, h = ib.tile.scan(compose, (np.exp(np.outer(rates, lengths)), drive), axis=1)
        h += decay * state[:, None]
        outputs[k] = (h * ib.tiles(c, (STATES, STEPS))[0, k]).sum(axis=0)
        state = h[:, -1]


device, rng = ib.device("auto"), np.random.default_rng(0)
channels, states, steps = 6, 3, 77
x, dt = rng.random((2, channels, steps), np.float32)
a, (b, c) = -rng.random((channels, states), np.float32), rng.random((2, states, steps), np.float32)
y = ib.empty(x.shape, ib.f32, device)
selective_scan[channels, 64](y, *(ib.to_device(each, device) for each in (x, dt, a, b, c)))

h, expected = np.zeros(a.shape), np.empty(x.shape)
for t in range(steps):
    h = np.exp(a * dt[:, t, None]) * h + np.outer(dt[:, t] * x[:, t], b[:, t])
    expected[:, t] = h @ c[:, t]
np.testing.assert_allclose(y.numpy(), expected, rtol=1e-4)
print(f"scanned {steps} steps of {channels} channels on {device}")
