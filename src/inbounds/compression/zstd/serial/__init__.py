"""The CPU's decoder: a thread for each stream."""
