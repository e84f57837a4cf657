"""What is said beside an answer: its alternatives and assumptions, or why there is none."""
