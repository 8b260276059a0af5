"""The player's page, its style and its scripts, which page.py joins into one file."""
