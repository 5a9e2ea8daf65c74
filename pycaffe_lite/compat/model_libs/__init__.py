"""SSD's helpers for writing nets with NetSpec.

Names and defaults are the fork's, since its scripts pass them and its weights go by the layers'.
"""
