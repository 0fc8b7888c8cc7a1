"""The same jobs in other tools, each written to be as fast as we know how."""
