"""From Python source to IR, with a check before every access."""
