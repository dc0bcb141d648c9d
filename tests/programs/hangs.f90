! Three ranks that hang, each through another interface. With an argument, rank 2 sends what the others wait for.
subroutine receive_through_the_module()
  use mpi
  implicit none
  integer :: number, error
  call MPI_Recv(number, 1, MPI_INTEGER, 2, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
end subroutine

program hangs
  use mpi_f08
  implicit none
  integer :: rank, number
  type(MPI_Request) :: requests(1)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  if (rank == 0) then
    call receive_through_the_module()
  else if (rank == 1) then
    call MPI_Irecv(number, 1, MPI_INTEGER, 2, 8, MPI_COMM_WORLD, requests(1))
    call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE)
  else if (command_argument_count() > 0) then
    call MPI_Send(rank, 1, MPI_INTEGER, 0, 7, MPI_COMM_WORLD)
    call MPI_Send(rank, 1, MPI_INTEGER, 1, 8, MPI_COMM_WORLD)
  end if
  call MPI_Allreduce(rank, number, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Finalize()
end program
