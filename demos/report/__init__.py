"""What a lesson writes: its page, and the history of its training."""
