"""The solver, and the fits and profiles made of it."""
