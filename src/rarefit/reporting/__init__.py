"""A fit's summary, methods paragraph and frame."""
