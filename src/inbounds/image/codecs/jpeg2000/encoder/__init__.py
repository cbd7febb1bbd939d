"""The HTJ2K and Part 1 encoder, and the recoder from Part 1 to HTJ2K."""
