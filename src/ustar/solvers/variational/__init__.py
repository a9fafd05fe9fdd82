"""Variational inequalities: find x in K with ⟨F(x), y - x⟩ ≥ 0 for all y in K. This knows nothing of control."""
