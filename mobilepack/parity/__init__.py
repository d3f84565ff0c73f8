"""The one comparer, and the search for why two sets of outputs differ."""
