! Two ranks, with mpi_f08: typed handles, large counts, and array sections in calls that return early.
#define CHECK(condition) if (.not. (condition)) call fail(__LINE__)
program sections
  use mpi_f08
  use iso_c_binding
  implicit none
  type particle
    real(8) :: mass
    integer :: id
  end type
  integer :: me, other, i

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  other = 1 - me
  CHECK(MPI_SUBARRAYS_SUPPORTED .and. MPI_COMM_WORLD /= MPI_COMM_SELF)
  call point_to_point
  call collectives
  call blocking_calls
  call constants
  call one_sided
  call others
  call MPI_Finalize()

contains

  subroutine fail(line)
    integer, intent(in) :: line
    print *, 'failed at line', line, 'on rank', me
    error stop
  end subroutine

  subroutine point_to_point
    integer, asynchronous :: cube(5, 6, 7), into(9, 9)
    integer :: expected(9, 9), count, sent
    type(particle), asynchronous :: particles(4)
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    cube = reshape([(i, i = 1, size(cube))], shape(cube))
    ! Every length, so that the data ends at each place in a row and in a plane.
    do sent = 0, 24
      into = -1
      call MPI_Irecv(into(8:1:-2, 2:7), 24_MPI_COUNT_KIND, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
      call MPI_Isend(cube(2:4, 1:6:3, 1:7:2), sent, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(2))
      call MPI_Waitall(2, requests, statuses)
      call MPI_Get_count(statuses(1), MPI_INTEGER, count)
      expected = -1
      expected(8:1:-2, 2:7) = reshape(reshape(cube(2:4, 1:6:3, 1:7:2), [sent]), [4, 6], pad=[-1])
      CHECK(all(into == expected) .and. count == sent .and. statuses(1)%MPI_SOURCE == other)
    end do

    ! With MPICH's module, gfortran would pass a copy of the component.
#ifndef MPICH_MODULE
    particles = particle(0.5d0, 0)
    call MPI_Recv_init(particles%id, 4_MPI_COUNT_KIND, MPI_INTEGER, other, 1, MPI_COMM_WORLD, requests(1))
    do sent = 1, 2
      call MPI_Start(requests(1))
      call MPI_Send(cube(sent, 1:4, 1), 4, MPI_INTEGER, other, 1, MPI_COMM_WORLD)
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      CHECK(all(particles%id == cube(sent, 1:4, 1)) .and. all(particles%mass > 0.4d0))
    end do
    call MPI_Request_free(requests(1))
#endif
    CHECK(all(requests == MPI_REQUEST_NULL))
  end subroutine

  subroutine collectives
    integer, asynchronous :: rows(3, 6)
    type(MPI_Request) :: request(1)
    rows = 0
    rows(1, :) = [(i + 10 * me, i = 1, 6)]
    call MPI_Iallreduce(rows(1, :), rows(3, :), 6, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, request(1))
    call MPI_Waitall(1, request, MPI_STATUSES_IGNORE)
    CHECK(all(rows(3, :) == [(2 * i + 10, i = 1, 6)]) .and. all(rows(2, :) == 0))
    call MPI_Iallgatherv(rows(1, :), 2, MPI_INTEGER, rows(2, :), [2, 2], [4, 1], MPI_INTEGER, MPI_COMM_WORLD, request(1))
    call MPI_Waitall(1, request, MPI_STATUSES_IGNORE)
    CHECK(all(rows(2, :) == [0, 11, 12, 0, 1, 2]))
    call MPI_Iallreduce(MPI_IN_PLACE, rows(1, :), 6, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, request(1))
    call MPI_Waitall(1, request, MPI_STATUSES_IGNORE)
    CHECK(all(rows(1, :) == [(i + 10, i = 1, 6)]))
  end subroutine

  subroutine blocking_calls
    integer :: grid(4, 4), got(2, 8)
    type(MPI_Datatype) :: alternate
    grid = reshape([(i, i = 1, 16)], shape(grid))
    got = 0
    call MPI_Type_vector(4, 1, 2, MPI_INTEGER, alternate)
    call MPI_Type_commit(alternate)
    call MPI_Sendrecv(grid(4:1:-2, 2:3), 4, MPI_INTEGER, other, 2, got(2, :), 1, alternate, other, 2, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    CHECK(all(got(2, :) == [8, 0, 6, 0, 12, 0, 10, 0]) .and. all(got(1, :) == 0))
    call MPI_Allreduce(MPI_IN_PLACE, grid(1, :), 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    CHECK(all(grid(1, :) == [2, 10, 18, 26]) .and. all(grid(2, :) == [2, 6, 10, 14]))
  end subroutine

  subroutine constants
    integer, volatile :: value
    integer(MPI_ADDRESS_KIND) :: address(1)
    integer :: sources, destinations, bytes, key
    logical :: flag
    type(MPI_Datatype) :: located
    type(MPI_Comm) :: graph, copy
    value = me + 5
    call MPI_Get_address(value, address(1))
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, located)
    call MPI_Type_commit(located)
    call MPI_Bcast(MPI_BOTTOM, 1, located, 1, MPI_COMM_WORLD)
    CHECK(value == 6)
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [other], MPI_UNWEIGHTED, 1, [other], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., graph)
    call MPI_Dist_graph_neighbors_count(graph, sources, destinations, flag)
    CHECK(.not. flag)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND)
    call MPI_Comm_set_attr(graph, key, 77_MPI_ADDRESS_KIND)
    call MPI_Comm_dup(graph, copy)
    call MPI_Comm_get_attr(copy, key, address(1), flag)
    CHECK(flag .and. address(1) == 77)
    call MPI_Sizeof((1d0, 1d0), bytes)
    CHECK(bytes == 16)
  end subroutine

  subroutine one_sided
    integer, asynchronous :: values(6)
    integer, pointer :: exposed(:)
    type(c_ptr) :: base
    type(MPI_Win) :: window
    values = [(i, i = 1, 6)]
    call MPI_Win_allocate(12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, window)
    call c_f_pointer(base, exposed, [3])
    call MPI_Win_fence(0, window)
    call MPI_Put(values(::2), 3, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 3, MPI_INTEGER, window)
    call MPI_Win_fence(0, window)
    CHECK(all(exposed == [1, 3, 5]))
    call MPI_Win_free(window)
  end subroutine

  subroutine others
    procedure(MPI_User_function) :: add_twice
    integer, target, asynchronous :: room(64)
    character(len=MPI_MAX_ERROR_STRING) :: text
    type(MPI_Request) :: request
    type(MPI_Op) :: op
    type(c_ptr) :: detached
    integer :: sum, code
    call MPI_Op_create(add_twice, .false., op)
    sum = 1
    call MPI_Reduce_local(10, sum, 1, MPI_INTEGER, op)
    CHECK(sum == 21)
    call MPI_Buffer_attach(room, 256)
    call MPI_Buffer_detach(detached, sum)
    CHECK(transfer(detached, 0_c_intptr_t) == loc(room))
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
    call MPI_Irecv(room(::2), 33, MPI_INTEGER, other, 0, MPI_COMM_WORLD, request, code)
    call MPI_Error_string(code, text, sum)
    CHECK(index(text, 'buf is an array section with gaps, but the data would not fit') > 0)
  end subroutine
end program

subroutine add_twice(invec, inoutvec, len, datatype)
  use mpi_f08
  use iso_c_binding
  type(c_ptr), value :: invec, inoutvec
  integer :: len
  type(MPI_Datatype) :: datatype
  integer, pointer :: in(:), inout(:)
  call c_f_pointer(invec, in, [len])
  call c_f_pointer(inoutvec, inout, [len])
  if (datatype == MPI_INTEGER) inout = inout + 2 * in
end subroutine
