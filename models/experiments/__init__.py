"""Experiments: flags, the runs they ask for, what is measured on each, and the tables."""
