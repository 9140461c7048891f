"""An Example to the windows that a model reads: markup, tokenizer and segmenter."""
