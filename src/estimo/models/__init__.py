"""What is known: the model language, its expressions and its distributions. Nothing here integrates."""
