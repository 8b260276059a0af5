"""What a lesson writes: its page, and the plots that several pages share."""
