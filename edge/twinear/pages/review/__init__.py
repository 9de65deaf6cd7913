"""The report, served on loopback with clips to hear and mark."""
