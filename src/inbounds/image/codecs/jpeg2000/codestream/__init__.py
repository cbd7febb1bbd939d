"""From bytes to tables: boxes, markers, geometry and packet headers. These kernels run on the host."""
