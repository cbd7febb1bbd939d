"""Many launches of one program: the numbers of earlier ones, moved to the boundaries of its checks."""

from collections import Counter

_FRESH = 6  # launches that are drawn before any is mutated
_PATIENCE = 16  # A search ends when this credit is spent: a launch costs 1, and earns 2.5 if it is kept.
_NEAR = 3


class Inputs(dict):
    """The values that a launch is built from, by name, in the order in which they were needed."""

    def __init__(self, given=None):
        self.given = given or {}
        self.movable = {}  # the integers that a mutation may add to

    def take(self, name, draw):
        """The value that was given under a name, or else a new one."""
        self[name] = self.given[name] if name in self.given else draw()
        return self[name]

    def integer(self, name, draw, low=-(2**63), high=2**63 - 1):
        self[name] = self.movable[name] = min(max(self.take(name, draw), low), high)
        return self[name]


class Search:
    """Proposes launches, and keeps those that do something new, of which about half fault."""

    def __init__(self, random, launches, wanted):
        self.random, self.launches, self.wanted = random, launches, wanted
        self.parents = {False: [], True: []}  # the inputs and outcome of each launch, by whether it faults
        self.kept, self.behaviours = Counter(), set()
        self.oddity, self.credit = 0.1, _PATIENCE

    def __iter__(self):
        for count in range(2 * self.wanted + 2):
            if self.kept.total() == self.wanted or self.credit <= 0:
                return
            self.credit -= 1
            is_fresh = count < _FRESH or not self.behaviours or self.random.random() < 0.15
            yield self.launches.draw(self.oddity, None if is_fresh else self.mutation())

    def keeps(self, launch, outcome):
        """Learns from the oracle's outcome of the last launch."""
        faults = bool(outcome.faults)
        self.oddity = self.oddity / 3 if faults else min(self.oddity + 0.15, 0.6)
        if outcome.behaviour in self.behaviours:
            return False
        self.behaviours.add(outcome.behaviour)
        self.parents[faults].append((launch.inputs, outcome))
        if self.kept[faults] >= 2 + self.wanted // 8 + 1.25 * self.kept[not faults]:
            return False
        self.kept[faults] += 1
        self.credit = min(self.credit + 2.5, _PATIENCE)
        return True

    def mutation(self):
        """The inputs of an earlier launch, changed towards the rarer verdict. Those left out are drawn."""
        random, to_fault = self.random, self.kept[True] < self.kept[False]
        passing, failing = self.parents[False], self.parents[True]
        inputs, outcome = random.choice(
            failing if not passing or (failing and random.random() < 0.2) else passing
        )
        given, names = dict(inputs), list(inputs)
        if inputs.movable and outcome.checks and random.random() < 0.7:
            outside = [(index, last) for index, last in outcome.checks if not 0 <= index <= last]
            name, given[name] = self.moved(
                inputs.movable, *random.choice(outside or outcome.checks), to_fault
            )
            later = names[names.index(name) + 1 :]
            dropped = later if random.random() < 0.3 else [other for other in later if random.random() < 0.15]
        else:
            dropped = [name for name in names if random.random() < 0.4]
        return {name: value for name, value in given.items() if name not in dropped}

    def moved(self, integers, index, last, to_fault):
        """An input's name, and a value for it that may put an index at an end of `0..last`, or just outside.

        Nothing says how the inputs reach the check. One that is close to its extent or index is likely to.
        """
        random = self.random
        distance = -index - to_fault if random.random() < 0.25 else last - index + to_fault
        like_extent = [
            (name, value - distance) for name, value in integers.items() if abs(value - last) <= _NEAR
        ]
        like_index = [
            (name, value + distance) for name, value in integers.items() if abs(value - index) <= _NEAR
        ]
        name = random.choice(list(integers))
        blind = [(name, integers[name] + random.choice([distance, -distance, 1, -1]))]
        return random.choice(random.choice([like_extent, like_index, like_index, blind]) or blind)
