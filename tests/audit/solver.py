"""Asking z3. Its limits count steps, so the machine's load matters only to a problem that takes very long."""

import enum
import hashlib

import z3

from audit.smtlib import BitVectors, Integers

QUICK = 100_000  # of z3's resource units, which is some tens of milliseconds
_MAX_MILLISECONDS = 20_000  # A step on products of long numbers may take any time.


class Verdict(enum.IntEnum):
    """The greatest of several is the verdict on all of them together."""

    CONFIRMED = 0
    TIMED_OUT = 1
    REFUTED = 2


_answers = {}


def _answer(encoding, limit):
    """Each problem gets a new context, so that its answer does not depend on the problems before it."""
    key = hashlib.sha256(encoding.text.encode()).digest(), limit
    if key not in _answers:
        check = "(check-sat-using qfbv)" if isinstance(encoding, BitVectors) else "(check-sat-using smt)"
        context = z3.Context()
        limits = f"(set-option :rlimit {limit}) (set-option :timeout {_MAX_MILLISECONDS})"
        script = f"{limits}\n{encoding.text}\n{check}"
        _answers[key] = z3.Z3_eval_smtlib2_string(context.ref(), script).strip()
    return _answers[key]


def decide(hypotheses, goal, limit=QUICK, encoding=Integers):
    """Whether the hypotheses entail the goal. Only an exact encoding can show that they do not."""
    problem = encoding([("not", goal), *hypotheses])
    answer = _answer(problem, limit)
    if answer == "unsat":
        return Verdict.CONFIRMED
    return Verdict.REFUTED if answer == "sat" and problem.is_exact else Verdict.TIMED_OUT
