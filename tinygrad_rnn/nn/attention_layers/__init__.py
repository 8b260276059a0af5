"""Attention and the Transformer. Read soft.py, then multihead.py, then transformer.py."""
