"""The work on decoded pixels that belongs to no codec: colour conversion, resampling and tensor output."""
