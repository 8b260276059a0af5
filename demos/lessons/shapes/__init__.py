"""The shapes of recurrent models."""
