"""The report: one page, and its tables as CSV."""
