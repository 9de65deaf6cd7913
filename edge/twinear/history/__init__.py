"""The event log: what it holds, how recordings join it, and what can be read from it."""
