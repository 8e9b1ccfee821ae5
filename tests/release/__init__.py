"""Checks that what has been released keeps working. docs/releases.md explains them."""
