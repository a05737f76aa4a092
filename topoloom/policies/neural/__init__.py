"""The encoders, graph network and training loop that the routers share. They need `[learn]`.

In shapes, N is questions, A agents, W recorded workers and E entities.
"""
