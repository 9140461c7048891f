"""Files to Examples: NQ's formats, Hugging Face's, SQuAD and people's own questions."""
