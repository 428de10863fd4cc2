"""Text, HTML and frames for people to read."""
