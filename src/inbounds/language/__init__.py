"""The names that a kernel's body can use. The front end gives them their meaning."""
