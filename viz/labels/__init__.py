"""The words in a picture: names, formulas and tokens."""
