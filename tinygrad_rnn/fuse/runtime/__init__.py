"""Calling a compiled loop: from `tr.unroll` down to its memory and its cores."""
