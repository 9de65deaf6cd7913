"""Where events, levels and health go."""
