"""Databases, images, transformations and prefetching."""
