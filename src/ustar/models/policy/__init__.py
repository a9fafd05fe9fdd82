"""A served policy: what it computes, how it is queried and how it is stored."""
