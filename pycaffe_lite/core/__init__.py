"""What every other part builds on: buffers and blobs, settings, errors and the log."""
