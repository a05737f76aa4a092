"""Edges for each question: a network, the policy that asks it, and its training. Needs torch."""
