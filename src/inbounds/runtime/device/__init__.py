"""The back-end interface, and what every device shares: the registry, streams, scopes and faults."""
