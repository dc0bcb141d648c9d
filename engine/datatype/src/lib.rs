//! MPI datatypes, compiled to pack and unpack kernels.
