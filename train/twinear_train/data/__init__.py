"""Training audio: splits, cached features, augmentation and synthesis."""
