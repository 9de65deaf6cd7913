"""From labelled clips and a recipe to a run."""
