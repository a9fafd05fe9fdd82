"""How good a policy is, and where it can be trusted."""
