"""`caffe adopt`: stands in for building the Caffe that a project brings along or expects."""
