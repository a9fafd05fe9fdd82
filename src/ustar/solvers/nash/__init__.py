"""Open-loop Nash equilibria, as variational inequalities over the controls' bounds."""
