"""Twins of the parts that read words as text: headings, the lexical index and wording."""
