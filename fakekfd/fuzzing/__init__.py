"""Searches for machines that break a program. `cli/fuzz.py` has the options, and prints the results."""
