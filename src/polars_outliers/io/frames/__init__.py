"""The user's frame as Polars sees it, and results back in the frame's own kind."""
