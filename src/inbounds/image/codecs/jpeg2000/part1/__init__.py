"""The EBCOT block decoder (tier 1) of JPEG 2000 Part 1 (annexes C and D)."""
