"""A forward pass's way to the shards, and its gradients' way back."""
