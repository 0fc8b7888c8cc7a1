"""Whether a group was judged, and if not, why. A column's status is the lowest of its rules'."""

NAMES = ("ok", "coarse", "fallback", "too_small", "zero_spread", "singular", "poor_fit", "unseen")
# The values of a group count as judged up to FALLBACK.
OK, COARSE, FALLBACK, TOO_SMALL, ZERO_SPREAD, SINGULAR, POOR_FIT, UNSEEN = range(len(NAMES))
