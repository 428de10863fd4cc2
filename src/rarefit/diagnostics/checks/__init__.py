"""Single checks of the data or the fit. Diagnoses, summaries and comparisons assemble them."""
