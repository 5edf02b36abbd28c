"""A study's large tables as text, its ranked violations, its charts and its page."""
