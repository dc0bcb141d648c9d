! Mistakes for the checker to find, each made only if the first argument names it.
program mistakes
#ifdef F08
  use mpi_f08
#define REQUEST type(MPI_Request)
#define DATATYPE type(MPI_Datatype)
#define SENT 1:8:2
#else
  use mpi
#define REQUEST integer
#define DATATYPE integer
#define SENT 1:4
#endif
  implicit none
  integer :: me, ierror
  integer, asynchronous :: values(8) = 0
  character(len=32) :: wrong
  call get_command_argument(1, wrong)
  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, me, ierror)
  call types
  call roots
  call changed
  call leak
  call MPI_Finalize(ierror)
contains

  subroutine types
    DATATYPE :: expected
    expected = merge(MPI_REAL, MPI_INTEGER, wrong == 'types')
    if (me == 0) call MPI_Send(values, 4, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, ierror) ! named
    if (me == 1) call MPI_Recv(values, 4, expected, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror) ! named
  end subroutine

  subroutine roots
    call MPI_Bcast(values, 1, MPI_INTEGER, merge(me, 0, wrong == 'roots'), MPI_COMM_WORLD, ierror) ! named
  end subroutine

  subroutine changed
    REQUEST :: request
    if (me == 1) call MPI_Recv(values, 4, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
    if (me == 1) return
    call MPI_Isend(values(SENT), 4, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, request, ierror) ! named
    values(merge(3, 8, wrong == 'changed')) = 7
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierror) ! named
  end subroutine

  subroutine leak
    DATATYPE :: pair
    call MPI_Type_contiguous(2, MPI_REAL, pair, ierror) ! named
    if (wrong /= 'leak') call MPI_Type_free(pair, ierror)
  end subroutine

end program
