"""Images with boxes: their files, their databases, and their augmentation."""
