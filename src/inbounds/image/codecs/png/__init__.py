"""The PNG decoder."""
