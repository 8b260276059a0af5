"""The optional compiler of time loops."""
