"""Ops written in Python, in MXNet's CustomOp protocol."""
