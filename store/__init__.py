"""Run folders, manifests and the cache."""
