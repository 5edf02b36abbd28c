"""The SOAP optimizer, batches, checkpoints and the training loop."""
