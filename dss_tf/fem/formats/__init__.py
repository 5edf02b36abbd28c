"""A reader for each mesh format. They run in a child process, and so import little."""
