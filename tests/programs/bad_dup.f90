! The last rank duplicates a communicator that it never set, while the others wait in a broadcast.
program bad_dup
  use mpi
  implicit none
  integer :: me, ranks, unset, copy, ierror
  unset = 0
  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, me, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  if (me == ranks - 1) call MPI_Comm_dup(unset, copy, ierror)
  call MPI_Bcast(unset, 1, MPI_INTEGER, ranks - 1, MPI_COMM_WORLD, ierror)
  call MPI_Finalize(ierror)
end program
