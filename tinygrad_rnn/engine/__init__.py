"""What makes the core safe, quick and like NumPy. Nothing here changes what a gradient is."""
