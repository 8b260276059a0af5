"""How each exercise is tested. A module here has the exercise's name, and lists its `PARTS`."""
