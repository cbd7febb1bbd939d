"""What every batch decoder shares: errors, limits, staging buffers and the chunk scheduler."""
