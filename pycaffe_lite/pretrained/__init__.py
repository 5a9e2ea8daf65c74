"""A published ImageNet model as Caffe files: fetched, converted, and set up for fine-tuning."""
