"""The encoder of HTJ2K and Part 1, and the recoder from one to the other."""
