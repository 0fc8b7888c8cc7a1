"""The minimum covariance determinant of each group, and the cells that it blames."""
