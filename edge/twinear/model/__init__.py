"""The model file, its networks, and the fusion of their answers."""
