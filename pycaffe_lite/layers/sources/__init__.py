"""The layers that bring data into a net, and HDF5Output, which takes it out."""
