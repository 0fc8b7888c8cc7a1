"""Numbers and groups in sentences."""

from collections.abc import Iterable, Mapping

# Why a group's values were not judged, by its status.
WHY = {
    "too_small": "too few usable rows for the rule",
    "zero_spread": "most values are the same",
    "singular": "constant or collinear columns",
    "poor_fit": "the rule doesn't suit these values",
    "unseen": "the model has no such group",
}
_NAMED = 3  # Groups that a sentence names.
_LONGEST_KEY = 40


def why(status: str) -> str:
    """Say why values of a group with this status were not judged."""
    if status in WHY:
        return f"{status}: {WHY[status]}"
    return "no usable predictor, time or neighbours"


def count(number: int, noun: str) -> str:
    """Write a number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Write a share to three digits."""
    return f"{100 * share:.3g}%"


def group_name(keys: Mapping[str, object]) -> str:
    """Name a group by the values of its keys."""
    words = ("null" if value is None else str(value) for value in keys.values())
    return "/".join(w if len(w) <= _LONGEST_KEY else w[: _LONGEST_KEY - 3] + "..." for w in words)


def first_few(groups: Iterable[str], total: int) -> str:
    """List the first groups, and count the others."""
    named = [name for name, _ in zip(groups, range(_NAMED), strict=False)]
    return ", ".join(named) + f" and {count(total - len(named), 'more group')}" * (total > _NAMED)
