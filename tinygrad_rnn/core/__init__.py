"""Reverse-mode autodiff, whole. Read tensor.py, then ops.py, then walk.py."""
