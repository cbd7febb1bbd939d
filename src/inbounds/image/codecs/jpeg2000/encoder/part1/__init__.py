"""The block encoder of JPEG 2000 Part 1 (annexes C and D)."""
