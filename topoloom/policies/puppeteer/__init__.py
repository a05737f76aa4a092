"""Puppeteer (arXiv 2505.19591): a policy trained by REINFORCE picks each next agent."""

from topoloom.policies.puppeteer.policy import Puppeteer

__all__ = ["Puppeteer"]
