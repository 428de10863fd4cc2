"""Tables of counts: reading them, their exact tests and their odds ratios."""
