"""A picture as data: boxes, wires and rails, with their numbers."""
