"""Whether a group was judged, and if not, why. Saved models hold these codes: only append."""

NAMES = ("ok", "fallback", "too_small", "zero_spread", "singular", "poor_fit", "unseen")
OK, FALLBACK, TOO_SMALL, ZERO_SPREAD, SINGULAR, POOR_FIT, UNSEEN = range(len(NAMES))
