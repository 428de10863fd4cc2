"""Checks of the data and the fit, as findings that people can act on."""
