"""How a policy is found."""
