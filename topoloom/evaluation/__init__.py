"""Tasks, answers, metrics, recordings, scoring and reports: how a policy is measured.

Only `votes`, `table`, `baselines` and `comparison` import torch.
"""
