"""Best paths between all pairs of vertices, or from chosen sources."""
