"""Neural HJB: a network for the value function, trained through rollouts (Onken et al., arXiv 2104.03270)."""
