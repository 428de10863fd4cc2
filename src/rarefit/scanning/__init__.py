"""Test many variants against one outcome."""
