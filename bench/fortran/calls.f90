! What a call costs from Fortran, beside the same call made straight to C: the best of interleaved rounds.
program calls
  use mpi
  use iso_c_binding
  implicit none
  interface
    integer(c_int) function c_comm_rank(comm, rank) bind(c, name='MPI_Comm_rank')
      import
      integer(c_int), value :: comm
      integer(c_int) :: rank
    end function
    integer(c_int) function c_send(buf, count, datatype, dest, tag, comm) bind(c, name='MPI_Send')
      import
      integer(c_int) :: buf
      integer(c_int), value :: count, datatype, dest, tag, comm
    end function
    integer(c_int) function c_recv(buf, count, datatype, source, tag, comm, status) bind(c, name='MPI_Recv')
      import
      integer(c_int) :: buf, status(*)
      integer(c_int), value :: count, datatype, source, tag, comm
    end function
    integer(c_int) function c_allreduce(sendbuf, recvbuf, count, datatype, op, comm) bind(c, name='MPI_Allreduce')
      import
      integer(c_int) :: sendbuf, recvbuf
      integer(c_int), value :: count, datatype, op, comm
    end function
  end interface
  integer, parameter :: rounds = 50, repeats = 20000, world = MPI_COMM_WORLD
  character(len=*), parameter :: names(3) = [character(len=18) :: 'Comm_rank', 'Send, Recv to self', 'Allreduce']
  double precision :: best(2)
  integer :: case, round, ierror

  call MPI_Init(ierror)
  print '(a18, 3a14)', 'ns a call', 'C', 'Fortran', 'difference'
  do case = 1, size(names)
    best = huge(best)
    do round = 1, rounds
      best = min(best, [nanoseconds(case), nanoseconds(-case)])
    end do
    print '(a18, 3f14.2)', names(case), best, best(2) - best(1)
  end do
  call MPI_Finalize(ierror)

contains

  ! A negative case is made through Fortran.
  double precision function nanoseconds(case)
    integer, intent(in) :: case
    integer :: i, x, y, status(MPI_STATUS_SIZE)
    double precision :: start
    x = 1
    start = MPI_Wtime()
    do i = 1, repeats
      select case (case)
      case (1)
        ierror = c_comm_rank(world, y)
      case (-1)
        call MPI_Comm_rank(world, y, ierror)
      case (2)
        ierror = c_send(x, 1, MPI_INTEGER, 0, 0, world)
        ierror = c_recv(y, 1, MPI_INTEGER, 0, 0, world, status)
      case (-2)
        call MPI_Send(x, 1, MPI_INTEGER, 0, 0, world, ierror)
        call MPI_Recv(y, 1, MPI_INTEGER, 0, 0, world, status, ierror)
      case (3)
        ierror = c_allreduce(x, y, 1, MPI_INTEGER, MPI_SUM, world)
      case (-3)
        call MPI_Allreduce(x, y, 1, MPI_INTEGER, MPI_SUM, world, ierror)
      end select
    end do
    nanoseconds = (MPI_Wtime() - start) * 1d9 / repeats / merge(2, 1, abs(case) == 2)
  end function
end program
