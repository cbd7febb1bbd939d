"""Makes files of one codec from those of another."""
