"""Compares emulated ARM boards with the desktop. See docs/parity.md."""
