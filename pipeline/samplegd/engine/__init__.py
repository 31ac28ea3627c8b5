"""Where work runs: clusters, map-and-merge over partitions, and the memory plan."""
