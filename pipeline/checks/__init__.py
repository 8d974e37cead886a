"""All that `check` finds out before a launch. Whatever runs the user's code does so in a child process."""
