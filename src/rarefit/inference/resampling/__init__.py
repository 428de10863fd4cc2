"""The bootstrap, and everything else that refits many outcomes."""
