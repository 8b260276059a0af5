"""From scheduled statements to Python source, and from that source to machine code."""
