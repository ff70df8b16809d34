"""Changing the registry from Python: ops, their attributes, functions, and installed packages."""
