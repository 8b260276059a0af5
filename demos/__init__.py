"""The lessons are in lessons/, and kit.py names what they share. The command line is cli.py."""
