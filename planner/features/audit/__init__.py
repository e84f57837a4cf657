"""What a running deployment is, what it serves, and what would be cheaper."""
