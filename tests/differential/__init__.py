"""Random kernels and arguments, on which every way of placing checks must agree with the interpreter."""
