"""From a training run to a checked int8 model file, and from that to a board."""
