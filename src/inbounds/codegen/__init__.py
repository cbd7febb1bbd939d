"""Code generation: one lowering of the IR to LLVM, a folder for each target, and the interpreter.

`gpu` holds what every GPU target shares, and `fast_path` the native code of the launch fast path.
"""
