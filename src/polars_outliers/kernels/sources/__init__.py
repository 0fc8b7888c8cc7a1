"""Rows in blocks, from memory, a scan or workers; keys to codes; the pool of threads."""
