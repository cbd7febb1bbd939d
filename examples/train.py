"""A small network learns with the library's kernels, one graph replay a step, as it does in torch."""

import torch
from torch.nn import functional

import inbounds as ib
from inbounds import kernels

BATCH, FEATURES, HIDDEN, CLASSES, STEPS, RATE = 96, 32, 64, 10, 40, 0.01


@ib.kernel
def relu(out, values, gate):
    """`values` where `gate` is positive. That is the function, and its gradient too."""
    i, j = ib.global_id(0), ib.global_id(1)
    out[i, j] = values[i, j] if gate[i, j] > 0 else 0


@ib.kernel
def advance(step):
    step[0] += 1


class Network:
    """Linear, layer norm, ReLU, linear. Every array is made once, since a graph holds their addresses."""

    def __init__(self, parameters):
        self.parameters = [each.clone() for each in parameters]
        self.gradients, self.means, self.squares = ([*map(torch.zeros_like, parameters)] for _ in range(3))
        zeros = parameters[0].new_zeros
        self.x, self.labels, self.step = zeros(BATCH, FEATURES), zeros(BATCH).long(), zeros(1)
        self.layers, self.classes, self.rows = (
            zeros(6, BATCH, HIDDEN),
            zeros(2, BATCH, CLASSES),
            zeros(4, BATCH),
        )
        self.losses, self.dlosses, self.workspace = (
            self.rows[0],
            zeros(BATCH) + 1 / BATCH,
            kernels.Workspace(),
        )

    def train(self):
        (w1, gain, bias, w2), (dw1, dgain, dbias, dw2) = self.parameters, self.gradients
        linear, normal, active, dlinear, dnormal, dactive = self.layers
        (logits, dlogits), (losses, logsumexp, mean, rstd) = self.classes, self.rows

        kernels.matmul(linear, self.x, w1)
        kernels.layer_norm(normal, mean, rstd, linear, gain, bias)
        relu.forall(normal.shape)(active, normal, normal)
        kernels.matmul(logits, active, w2)
        kernels.cross_entropy(losses, logsumexp, logits, self.labels)

        kernels.cross_entropy_backward(dlogits, self.dlosses, logsumexp, logits, self.labels)
        kernels.matmul(dw2, active.T, dlogits)
        kernels.matmul(dactive, dlogits, w2.T)
        relu.forall(normal.shape)(dnormal, dactive, normal)
        kernels.layer_norm_backward(dlinear, dgain, dbias, dnormal, mean, rstd, linear, gain, self.workspace)
        kernels.matmul(dw1, self.x.T, dlinear)

        advance.forall(1)(self.step)
        for arrays in zip(self.parameters, self.means, self.squares, self.gradients, strict=True):
            kernels.adamw(*(each.view(-1) for each in arrays), self.step, lr=RATE)


def losses_of_ours(parameters, batches):
    network = Network(parameters)
    for number, (x, labels) in enumerate(batches):
        network.x.copy_(x)
        network.labels.copy_(labels)
        if number == 0:
            network.train()  # The first step also fills the workspace, as a graph cannot allocate.
            with ib.graph(x.device) as graph:
                network.train()
        else:
            graph.launch().sync()
        yield network.losses.mean().item()


def losses_of_torch(parameters, batches):
    w1, gain, bias, w2 = parameters = [each.clone().requires_grad_() for each in parameters]
    optimiser = torch.optim.AdamW(parameters, lr=RATE)
    for x, labels in batches:
        loss = functional.cross_entropy(
            functional.layer_norm(x @ w1, [HIDDEN], gain, bias).relu() @ w2, labels
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


device = ib.device(
    "cuda" if ib.settings.require_cuda or (torch.cuda.is_available() and ib.cuda_available()) else "cpu"
)
torch.manual_seed(0)
inputs = torch.randn(STEPS, BATCH, FEATURES).to(device)
batches = list(zip(inputs, inputs[..., :CLASSES].argmax(-1), strict=True))
start = (
    torch.randn(FEATURES, HIDDEN) / 6,
    torch.ones(HIDDEN),
    torch.zeros(HIDDEN),
    torch.randn(HIDDEN, CLASSES) / 8,
)
start = [each.to(device) for each in start]

ours, theirs = list(losses_of_ours(start, batches)), list(losses_of_torch(start, batches))
torch.testing.assert_close(ours, theirs, rtol=0.01, atol=0)
assert ours[-1] < ours[0] / 3
print(f"the loss fell from {ours[0]:.3f} to {ours[-1]:.3f} (torch: {theirs[-1]:.3f}) on {device}")
