"""Plumbing for files of any subject: atomic writes, JSON documents and text tables."""
