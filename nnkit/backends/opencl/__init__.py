"""The OpenCL backend: runs plans through pyopencl."""
