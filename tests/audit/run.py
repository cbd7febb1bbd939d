"""The audit's long run. docs/proofs.md describes the method.

    python tests/audit/run.py --jobs 8
    python tests/audit/run.py codec --only parse_codestream_headers
    python tests/audit/run.py random --programs 5000 --first-seed 1000

Each line gives the goals that the solver confirmed / timed out on / refuted, by their kind. A goal that is
not confirmed is shown with its source line. The exit status is 1 if there is any, or if a kernel of the
library or the codec was not reached. The codec's part reaches more signatures with INBOUNDS_CORPUS.
"""

import argparse
import functools
import itertools
import multiprocessing
import sys
import time
from collections import Counter
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from differential.families import FAMILIES

from audit import polynomials, rules, views, workloads
from audit.auditor import audit
from audit.places import audit_with_places
from audit.solver import Verdict
from inbounds import compression, image, kernels

PARTS = "rules", "library", "codec", "random"
_KINDS = {"rule": "rules", "check": "removed checks", "axiom": "axioms", "lemma": "lemmas", "place": "places"}
_CHAINS = 2000
_tasks = []  # The workers are forked, and so have it too.


def of_rule(verdicts):
    return Counter(("rule", verdict) for verdict in verdicts()), []


def of_plan(make, audit=audit):
    obligations = audit(plan) if (plan := make()) else []
    unconfirmed = [str(each) for each in obligations if each.verdict is not Verdict.CONFIRMED]
    return Counter((each.kind, each.verdict) for each in obligations), unconfirmed


def rule_tasks():
    for name, verdicts in {**rules.at_every_width(), **views.OPERATIONS}.items():
        yield name, of_rule, verdicts
    for seed in range(_CHAINS):
        yield "polynomials", of_rule, functools.partial(polynomials.verdicts, polynomials.chain(seed))


def kernel_tasks(found):
    for analysed in sorted(found, key=lambda analysed: workloads.name_of(analysed.function.python)):
        yield workloads.name_of(analysed.function.python), of_plan, lambda analysed=analysed: analysed.plan


def random_tasks(seeds):
    for family in FAMILIES:
        of_program = functools.partial(of_plan, audit=audit_with_places if "tile" in family else audit)
        for seed in seeds:
            yield family, of_program, functools.partial(workloads.random_plan, family, seed)


def work(position):
    (name, function, argument), started = _tasks[position], time.process_time()
    counts, unconfirmed = function(argument)
    counts.update(programs=1, seconds=time.process_time() - started)
    return name, counts, unconfirmed


def show(name, counts):
    kinds = [
        f"{label} {' / '.join(f'{counts[kind, verdict]:,}' for verdict in Verdict)}"
        for kind, label in _KINDS.items()
        if any(counts[kind, verdict] for verdict in Verdict)
    ]
    print(f"{name} ({counts['programs']:,}): {'; '.join([*kinds, ''])}{counts['seconds']:.0f} s", flush=True)


def run_part(part, options):
    """Whether all of it is confirmed."""
    missing = []
    if part == "rules":
        tasks = rule_tasks()
    elif part == "random":
        tasks = random_tasks(range(options.first_seed, options.first_seed + options.programs))
    else:
        found = workloads.library() if part == "library" else workloads.codec()
        packages = (kernels,) if part == "library" else (compression, image)
        tasks = kernel_tasks(found)
        missing = [name for package in packages for name in workloads.unreached(package, found)]
    _tasks[:] = [task for task in tasks if options.only in task[0]]
    total = Counter()
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        for name, results in itertools.groupby(pool.imap(work, range(len(_tasks))), lambda result: result[0]):
            own = Counter()
            for _, counts, unconfirmed in results:
                own.update(counts)
                for obligation in unconfirmed:
                    print(obligation, flush=True)
            show(name, own)
            total.update(own)
    show(f"== {part}", total)
    for name in missing:
        print(f"not reached: {name}")
    return not missing and not any(total[kind, verdict] for kind in _KINDS for verdict in Verdict if verdict)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART", help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="a part of the name of a rule, a kernel or a family")
    parser.add_argument("--programs", type=int, default=250, help="of each random family")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part `{unknown.pop()}`")
    return not all([run_part(part, options) for part in options.parts])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
