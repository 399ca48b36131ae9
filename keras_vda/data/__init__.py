"""From what a user has to a `Task` for a run, or to batches for `fit`."""
