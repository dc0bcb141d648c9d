! Each of 16 ranks sends every other a slab, which lands in 54 columns of each row of 864.
program transpose
  use mpi
  implicit none
  integer, parameter :: ranks = 16, width = 54, rows = 60, planes = 40
  real, allocatable :: slabs(:, :, :, :), whole(:, :, :)
  integer :: requests(2 * (ranks - 1)), posted, me, peer, row, slab, strip, plane, ierror

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, me, ierror)
  call MPI_Type_contiguous(width * rows, MPI_REAL, slab, ierror)
  call MPI_Type_indexed(rows, [(width, row = 1, rows)], [(row * width * ranks, row = 0, rows - 1)], MPI_REAL, strip, ierror)
  call MPI_Type_create_resized(strip, 0_MPI_ADDRESS_KIND, int(4 * width * ranks * rows, MPI_ADDRESS_KIND), plane, ierror)
  call MPI_Type_commit(slab, ierror)
  call MPI_Type_commit(plane, ierror)

  allocate(slabs(width, rows, planes, 0:ranks - 1), whole(0:width * ranks - 1, rows, planes))
  whole = -1
  posted = 0
  do peer = 0, ranks - 1
    if (peer == me) cycle
    slabs(:, :, :, peer) = sent(me, peer)
    call MPI_Isend(slabs(1, 1, 1, peer), planes, slab, peer, 0, MPI_COMM_WORLD, requests(posted + 1), ierror)
    call MPI_Irecv(whole(width * peer, 1, 1), planes, plane, peer, 0, MPI_COMM_WORLD, requests(posted + 2), ierror)
    posted = posted + 2
  end do
  call MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE, ierror)

  do peer = 0, ranks - 1
    associate (part => whole(width * peer:width * peer + width - 1, :, :))
      if (any(nint(part) /= merge(-1, nint(sent(peer, me)), peer == me))) error stop 'wrong data'
    end associate
  end do
  call MPI_Finalize(ierror)

contains

  function sent(from, to)
    integer, intent(in) :: from, to
    real, allocatable :: sent(:, :, :)
    real, allocatable :: flat(:)
    integer :: at
    allocate(flat(width * rows * planes))
    do at = 1, size(flat)
      flat(at) = real(at * 64 + from * 3 + to)
    end do
    sent = reshape(flat, [width, rows, planes])
  end function
end program
