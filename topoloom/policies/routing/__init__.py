"""What the three routers share. Nothing here imports torch."""
