"""Random structures: their integrals and their searches."""
