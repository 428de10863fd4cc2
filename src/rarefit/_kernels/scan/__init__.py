"""Scans of variants."""
