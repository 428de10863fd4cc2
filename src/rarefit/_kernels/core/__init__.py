"""Arrays, vector arithmetic, random streams and the likelihood interface."""
