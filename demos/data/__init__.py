"""What the lessons learn from: default data, made-up tasks, vocabularies and batches."""
