"""`export`: a module as a standalone model."""
