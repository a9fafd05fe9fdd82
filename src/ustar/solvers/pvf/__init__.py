"""Proto-value functions: policy iteration in the smoothest eigenvectors of the state graph's Laplacian."""
