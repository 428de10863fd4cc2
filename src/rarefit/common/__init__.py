"""What every feature builds on: chi-square tails, reports and findings."""
