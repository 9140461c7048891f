"""Files to Examples: NQ's formats, Hugging Face's and SQuAD."""
