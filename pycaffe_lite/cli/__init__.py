"""The `caffe` command and its companion tools."""
