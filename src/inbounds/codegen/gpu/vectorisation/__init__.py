"""Vectorisation of `forall`: an IR-to-IR pass that gives a thread consecutive indices and wide accesses.

The indices of a `forall` are concurrent, so running several in lockstep is one of the kernel's meanings.
`lanes.py` makes that code, `forms.py` finds which of its addresses are neighbours, and `merging.py` joins
their accesses. A wide access touches exactly the bytes of those that it replaces, and follows their checks.
"""
