"""Running a cell once to note its ops, and noticing when it changes."""
