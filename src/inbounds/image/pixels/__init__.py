"""The work on decoded pixels that no format owns: colour, resampling and tensors."""
