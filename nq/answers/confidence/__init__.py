"""How far an answer is to be trusted: by the wording of its question, and as a probability."""
