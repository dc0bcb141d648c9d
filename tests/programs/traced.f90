! The same call from two lines, each several times.
program traced
  use mpi
  implicit none
  integer :: i, ierror
  call MPI_Init(ierror)
  do i = 1, 20
    call MPI_Bcast(i, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, ierror)
    call MPI_Bcast(i, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, ierror)
  end do
  call MPI_Finalize(ierror)
end program
