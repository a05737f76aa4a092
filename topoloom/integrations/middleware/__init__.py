"""Middleware for LangChain's `create_agent`."""

from topoloom.integrations.middleware.budget import BudgetMiddleware
from topoloom.integrations.middleware.router import RouterMiddleware

__all__ = ["BudgetMiddleware", "RouterMiddleware"]
