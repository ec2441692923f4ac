"""Fit the scale of ratings, the curves of loss, and the rule that trades the two."""
