"""A module for each report. Only the one that is asked for is imported."""
