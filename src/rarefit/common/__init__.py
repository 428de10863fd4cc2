"""What every feature builds on: chi-square tails, reports, findings, seeds and parallel runs."""
