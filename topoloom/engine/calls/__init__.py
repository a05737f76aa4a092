"""Calling a worker: the gateway, with its cache, budget, transport and reading of replies."""
