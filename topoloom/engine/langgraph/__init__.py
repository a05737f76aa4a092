"""Plans as LangGraph graphs: for our own runs, and for `compile()`."""
