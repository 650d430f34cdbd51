"""From a Network to the partitions that backends run."""
