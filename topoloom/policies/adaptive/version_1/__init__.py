"""Runs the adaptive routers that were saved in format version 1, so that they choose as they did.

They had a neural belief head, and a value head that chose each team. Nothing trains them now.
"""
