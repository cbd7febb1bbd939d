"""What the body of a kernel names. The front end gives these names their meaning."""
