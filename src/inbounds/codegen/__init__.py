"""From IR to running code: one lowering to LLVM, its two targets, and the interpreter."""
