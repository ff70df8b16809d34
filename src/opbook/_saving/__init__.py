"""Graphs and checkpoints on disk. docs/reference/formats.md describes both formats."""
