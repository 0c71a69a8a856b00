"""Training heads: recipes, the feature cache and the loop."""
