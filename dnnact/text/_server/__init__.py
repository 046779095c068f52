"""The HTTP server of a text model."""
