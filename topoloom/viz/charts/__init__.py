"""Charts with axes, drawn by matplotlib."""
