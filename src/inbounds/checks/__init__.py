"""Analyses of a kernel's IR, and bounds-check elimination.

`prover` decides for each check whether it can be proved, tested at launch (`launch_tests`) or hoisted out of
a loop (`hoisting`). `placement` then builds the program without those checks, and `plan` drives both.
"""
