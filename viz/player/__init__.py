"""The player: a graph run forward and backward, one slide at a time."""
