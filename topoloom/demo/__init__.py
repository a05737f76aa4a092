"""The team that runs with no key, and the demo that shows it.

The team is a small trained planner, a local reader, a checker and the sandbox.
"""
