"""Running calls: in a machine, in the memory worker, or in the loop itself."""
