"""The answer-aware router, which is the default policy."""

from topoloom.policies.adaptive.policy import AdaptiveRouter

__all__ = ["AdaptiveRouter"]
