"""Data that configures a board: profiles, example settings and the service unit."""
