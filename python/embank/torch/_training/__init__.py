"""The optimizer, and clipping."""
