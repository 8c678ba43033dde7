"""What a workspace keeps: artifacts, tests, runs, champions and the queryable store."""
