"""Files and arrays to mono samples at a model's rate."""
