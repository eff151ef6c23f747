"""From files to each rank's rows: schema, split, statistics, recipe, shards. See `load._build`."""
