"""What this package stores: datasets, models and SavedModels, and the original's files."""
