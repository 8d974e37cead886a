"""The work itself: check, train, evaluate, select. Each stage takes typed specs and writes to folders."""
