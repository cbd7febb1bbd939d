"""The functions that `torch.compile` traces in place of a launch's own. Nothing else calls them.

Dynamo runs their imports while it traces.
"""

from typing import Any


def grid(kernel: Any, configuration: Any) -> Any:
    from inbounds.runtime.launch.torch_compile import TracedLaunch

    return TracedLaunch(kernel, "__getitem__", configuration)


def forall(kernel: Any, shape: Any) -> Any:
    from inbounds.runtime.launch.torch_compile import TracedLaunch

    return TracedLaunch(kernel, "forall", shape)


def tiled(kernel: Any, threads: Any = 128) -> Any:
    from inbounds.runtime.launch.torch_compile import TracedLaunch

    return TracedLaunch(kernel, "tiled", threads)


def call(launch: Any, /, *args: Any, **keywords: Any) -> None:
    """Calls a launch that was made outside the traced code, or a `HostFunction`."""
    from inbounds.runtime.launch.torch_compile import TracedLaunch

    TracedLaunch(launch, None, None)(*args, **keywords)
