"""The live monitor: sources, events and outputs."""
