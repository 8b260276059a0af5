"""How a lesson's model is trained. Start in trainer.py."""
