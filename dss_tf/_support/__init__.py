"""What the subjects stand on: files, vector instructions and batched factorisations."""
