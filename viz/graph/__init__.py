"""What the graph holds: its time steps, the roles that repeat in them, and the groups to draw."""
