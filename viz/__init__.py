"""Pictures of graphs, the player, and plots."""
