"""The default tests and intervals: chi-square where it is right, and simulation where it is not."""
