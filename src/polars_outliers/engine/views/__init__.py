"""Results from verdicts. A view never judges."""
