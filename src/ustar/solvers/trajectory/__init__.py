"""Open-loop optimisation by iLQR: a baseline, the neural base, the verdict's reference and online refinement."""
