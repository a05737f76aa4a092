"""Running: the start, the decide loop, one step, child runs, and the context that they share."""
