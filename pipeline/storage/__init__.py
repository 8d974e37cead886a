"""How files are written, versioned and pickled."""
