"""The lessons, one to a file. What they share is in kit/; the command line is cli.py."""
