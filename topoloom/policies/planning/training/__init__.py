"""What the three planners' recipes share: rollouts, a curriculum, SFT and GRPO.

It needs the `learn` extra. `policies/train_planner.py` is the entry point.
"""
