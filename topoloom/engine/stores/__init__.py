"""Where journals, cached replies and shared budgets are kept."""
