"""Reaches the servers of foreign partitions. `query.coordinator` searches through this."""
