"""Each benchmark compares the pipeline with a peer or with itself, and yields lines of results."""
