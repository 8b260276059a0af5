"""A laid-out scene as DOT, SVG, PNG or PDF."""
