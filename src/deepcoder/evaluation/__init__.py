"""Scores on held-out problems, and the decision to promote."""
