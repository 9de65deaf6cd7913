"""A regular package, since dcase_util installs one called `tests`, which would hide a namespace package."""
