"""Each dataset that `data.name` can name has one reader, which returns a Source of records."""
