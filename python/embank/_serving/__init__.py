"""What a table offers once it has been trained: mirrors, searches and statistics."""
