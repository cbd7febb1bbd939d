"""The GPU's decoder, which works on all blocks side by side. `launch.py` lists its stages."""
