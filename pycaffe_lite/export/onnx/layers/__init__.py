"""The converters, one module a family of layers. Each module here is imported on first need."""
