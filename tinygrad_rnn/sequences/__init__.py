"""Time: loops over a sequence, and questions about a graph by time step."""
