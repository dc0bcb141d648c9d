! Passes a value round a ring. The tag is a real, by the implicit rule.
      program ring
      include 'mpif.h'
      integer status(MPI_STATUS_SIZE), from
      character*(MPI_MAX_PROCESSOR_NAME) host
      tag = 1.5
      call MPI_Init(ierr)
      call MPI_Comm_rank(MPI_COMM_WORLD, me, ierr)
      call MPI_Comm_size(MPI_COMM_WORLD, n, ierr)
      call MPI_Get_processor_name(host, length, ierr)
      from = mod(me + n - 1, n)
      call MPI_Send(me, 1, MPI_INTEGER, mod(me + 1, n), tag,
     &              MPI_COMM_WORLD, ierr)
      call MPI_Recv(k, 1, MPI_INTEGER, from, tag, MPI_COMM_WORLD,
     &              status, ierr)
      if (k .ne. from .or. status(MPI_SOURCE) .ne. from) error stop 1
      print '(i0, a, a)', me, ' on ', host(1:length)
      call MPI_Finalize(ierr)
      end
