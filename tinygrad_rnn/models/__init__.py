"""The model shapes, made of nn parts."""
