"""Verifying: proofs, counterexamples, and the usual slips."""
