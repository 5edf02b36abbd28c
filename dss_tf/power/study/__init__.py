"""What every kind of study shares: batches, threads, ranks, the folder and the report."""
