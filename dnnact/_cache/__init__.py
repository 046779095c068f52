"""Caches, their reports and their manifests."""
