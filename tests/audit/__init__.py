"""An SMT solver's audit of the prover. docs/proofs.md describes the method."""
