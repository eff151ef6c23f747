"""Many runs at once, and from their results to figures and tables."""
