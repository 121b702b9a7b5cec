"""How well lists are found and counted, and what they leave of the headlines' accuracy."""
