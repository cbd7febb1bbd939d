"""`ib.Files`, which examines and reads many files at once."""
