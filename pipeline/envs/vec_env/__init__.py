"""The seed-aware vec env, and the processes in which its envs run."""
