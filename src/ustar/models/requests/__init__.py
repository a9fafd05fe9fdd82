"""What a caller may ask of a policy, checked and answered with no server involved."""
