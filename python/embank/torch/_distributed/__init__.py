"""What the ranks of torch.distributed settle among themselves."""
