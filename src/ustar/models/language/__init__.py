"""The expression language: text to syntax tree to CasADi graph. Text is never executed."""
