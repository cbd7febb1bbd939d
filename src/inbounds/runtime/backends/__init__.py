"""The back ends: the only code that calls a driver."""
