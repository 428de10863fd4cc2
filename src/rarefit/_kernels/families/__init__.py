"""The likelihoods of outcomes."""
