"""Checkpoints, and the places where they and files of vectors are kept."""
