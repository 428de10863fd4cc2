"""The replicate loop, with its samplers and statistics."""
