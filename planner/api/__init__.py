"""One call for each command: options and files in, a typed answer out."""
