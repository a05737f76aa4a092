"""The journal: its entries, their fold, forks and observers."""
