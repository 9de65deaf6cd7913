"""The desktop side: data sets, recipes, networks, training and evaluation."""
