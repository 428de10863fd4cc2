"""Reading and validating input."""
