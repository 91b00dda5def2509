"""Best paths between all pairs of vertices."""
