"""The speed, memory and bill of a deployment that is already chosen."""
