"""The runtime. Each package imports only those before it in this list.

- `cache`: the compile cache's keys and files.
- `device`: the back-end interface and registry, streams, scopes and faults.
- `backends`: the CPU, CUDA and Vulkan back ends, which are the only code that calls a driver.
- `memory`: arrays, copies, ragged lists and DLPack.
- `files`: `ib.Files`, which reads many files at once.
- `compile`: the order of the compiler's passes, and a kernel's code for each signature.
- `launch`: kernels, their arguments, the general path and the launch fast path.
- `graphs`: recording and replay.
- `tuning`: `ib.autotune`.
"""
