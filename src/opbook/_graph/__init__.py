"""Symbols, and the passes over them: infer, differentiate, plan memory, run."""
