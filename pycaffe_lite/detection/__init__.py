"""Runs a trained detector on images."""
