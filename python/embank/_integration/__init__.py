"""What the modules for frameworks share, and what notebooks need."""
