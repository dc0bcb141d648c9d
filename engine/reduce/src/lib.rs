//! MPI's reduction operations, vectorised.
