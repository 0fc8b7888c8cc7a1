"""Fit, trim and refit: what least trimmed squares and the minimum covariance determinant share."""
