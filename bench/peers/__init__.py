"""A script for each system that bench/compare.py times."""
