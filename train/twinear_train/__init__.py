"""The desktop side: data sets, recipes, networks and training."""
