"""A model's dense state and its tables, in one checkpoint."""
