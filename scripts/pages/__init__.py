"""Writes the parts of the manual that are generated."""
