"""What a row of the table is made of."""

from dataclasses import dataclass

OURS = "ours"
READ = "bare read"
FIXED = "ours on 1,000 rows"


@dataclass(frozen=True)
class Goal:
    """A figure: the least of the measurements `over`, divided by the least of `under`, if any."""

    label: str
    over: tuple[str, ...]
    under: tuple[str, ...] = ()
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    def value(self, measured):
        """Give the figure, or None where it was not measured."""
        over = [measured[name] for name in self.over if name in measured]
        under = [measured[name] for name in self.under if name in measured] if self.under else [1]
        return min(over) / min(under) if over and under else None

    def met(self, value):
        too_low = self.at_least is not None and value < self.at_least
        too_high = self.at_most is not None and value > self.at_most
        return not (too_low or too_high)


@dataclass(frozen=True)
class Work:
    """A job to measure. `key` is the name of its test."""

    key: str
    title: str
    goals: tuple[Goal, ...]


def work(key, title, *goals):
    return Work(key, title, goals)


def faster(than, at_least=None, peers=None):
    """How many times faster we are than the fastest of `peers`."""
    return Goal(f"speed-up over {than}", tuple(peers or [than]), (OURS,), at_least=at_least)


def within(of, at_most=None, peers=None):
    """Our time as a multiple of that of the fastest of `peers`."""
    return Goal(f"time against {of}", (OURS,), tuple(peers or [of]), at_most=at_most)


def ratio(label, over, under, at_most=None, at_least=None):
    return Goal(label, (over,), (under,), at_least=at_least, at_most=at_most)


def amount(label, name, unit, at_most=None):
    return Goal(label, (name,), unit=unit, at_most=at_most)
