"""What a measurement leaves behind, its statistics, and its files."""
