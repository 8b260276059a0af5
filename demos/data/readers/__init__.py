"""Readers of users' own files: tables, labelled texts, pairs, tagged sentences, series."""
