"""Rewriting a graph: passes, partitioners, and the checks on what they leave."""
