"""OpenCV 4's reader of Caffe files, as a layer over `Net`. It does not need OpenCV."""
