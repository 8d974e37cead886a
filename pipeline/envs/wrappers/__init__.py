"""The wrappers that the pipeline puts on an env, and what it needs to know about the user's wrappers."""
