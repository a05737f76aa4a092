"""What differs between providers. `table` has the facts, and the other modules apply them."""
