"""What a study writes: its ranked violations, its charts and its page."""
