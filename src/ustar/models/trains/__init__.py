"""Function trains: f(x) = F₁(x₁) F₂(x₂) … F_d(x_d), where each F is a matrix of univariate functions."""
