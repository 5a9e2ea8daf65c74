"""Writes a part of a net in another format: one front end, and a package for each target."""
