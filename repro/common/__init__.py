"""What the commands share: results, timing, pictures and the models that they score."""
