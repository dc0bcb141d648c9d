! Each way in which a Fortran argument differs from C's. With HEADER it uses mpif.h, and otherwise the module.
#define CHECK(condition) if (.not. (condition)) call fail(__LINE__)
program fortran_calls
#ifndef HEADER
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  integer, parameter :: world = MPI_COMM_WORLD, alone = MPI_COMM_SELF, aint = MPI_ADDRESS_KIND
  integer :: me, ranks, provided, ierror
  integer(aint) :: deleted
  integer :: handled
  common /seen/ deleted, handled

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, ierror)
  CHECK(ierror == MPI_SUCCESS .and. provided == MPI_THREAD_FUNNELED)
  call MPI_Comm_rank(world, me, ierror)
  call MPI_Comm_size(world, ranks, ierror)
  call special_addresses
  call indexes
  call texts
  call logicals
  call attributes
  call callbacks
  call generalised_request
  call old_datatypes
  call MPI_Finalize(ierror)

contains

  subroutine fail(line)
    integer, intent(in) :: line
    print *, 'failed at line', line, 'on rank', me
    error stop
  end subroutine

  ! Each request keeps the state that it was started with, and a callback's assignment reaches the variable.
  subroutine generalised_request
    external :: tag_with_state, double_state
    integer(aint), volatile :: state
    integer :: request, status(MPI_STATUS_SIZE)
    state = 21
    call MPI_Grequest_start(tag_with_state, double_state, double_state, state, request, ierror)
    state = 0
    call MPI_Grequest_complete(request, ierror)
    call MPI_Wait(request, status, ierror)
    CHECK(status(MPI_TAG) == 21 .and. state == 42)
  end subroutine

  subroutine special_addresses
    integer :: total, located, graph, sources, destinations
    integer, volatile :: value
    integer(aint) :: address(1)
    logical :: weighted
    total = me + 1
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, world, ierror)
    CHECK(total == ranks * (ranks + 1) / 2)

    value = me + 7
    call MPI_Get_address(value, address(1), ierror)
    CHECK(MPI_Aint_diff(MPI_Aint_add(address(1), 4_aint), address(1)) == 4)
    call MPI_Type_create_struct(1, [1], address, [MPI_INTEGER], located, ierror)
    call MPI_Type_commit(located, ierror)
    call MPI_Bcast(MPI_BOTTOM, 1, located, 0, world, ierror)
    call MPI_F_sync_reg(value)
    CHECK(value == 7)

    call MPI_Sendrecv(me, 1, MPI_INTEGER, 0, 9, total, 1, MPI_INTEGER, 0, 9, alone, MPI_STATUS_IGNORE, ierror)
    CHECK(total == me .and. all(MPI_STATUS_IGNORE == 0))
    call MPI_Dist_graph_create_adjacent(alone, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, MPI_INFO_NULL, &
                                        .false., graph, ierror)
    call MPI_Dist_graph_neighbors_count(graph, sources, destinations, weighted, ierror)
    CHECK(sources == 1 .and. .not. weighted)
    CHECK(MPI_Wtime() > 0 .and. MPI_Wtick() < 1)
  end subroutine

  subroutine indexes
    integer :: requests(3), statuses(MPI_STATUS_SIZE, 3), status(MPI_STATUS_SIZE), done(3), index, count, room(64)
    integer, volatile :: into
    requests = MPI_REQUEST_NULL
    call MPI_Irecv(into, 1, MPI_INTEGER, 0, 5, alone, requests(3), ierror)
    call MPI_Send(me, 1, MPI_INTEGER, 0, 5, alone, ierror)
    call MPI_Waitany(3, requests, index, status, ierror)
    CHECK(index == 3 .and. status(MPI_TAG) == 5 .and. status(MPI_SOURCE) == 0)
    call MPI_Waitany(3, requests, index, status, ierror)
    CHECK(index == MPI_UNDEFINED)

    room = 3
    call MPI_Buffer_attach(room, 256, ierror)
    call MPI_Bsend(me, 1, MPI_INTEGER, 0, 6, alone, ierror)
    call MPI_Irecv(into, 1, MPI_INTEGER, 0, 6, alone, requests(1), ierror)
    call MPI_Waitsome(3, requests, count, done, statuses, ierror)
    CHECK(count == 1 .and. done(1) == 1 .and. statuses(MPI_TAG, 1) == 6)
    call MPI_Buffer_detach(room, count, ierror)
    CHECK(count == 256 .and. all(room == 3))
  end subroutine

  subroutine texts
    character(len=MPI_MAX_OBJECT_NAME) :: name
    character(len=8) :: short
    integer :: info, length
    logical :: found
    name = repeat('x', len(name))
    call MPI_Comm_set_name(alone, ' mine  ', ierror)
    call MPI_Comm_get_name(alone, name, length, ierror)
    CHECK(name == ' mine' .and. length == 5)

    call MPI_Info_create(info, ierror)
    call MPI_Info_set(info, ' colour ', ' ultramarine ', ierror)
    call MPI_Info_get(info, 'colour', 8, short, found, ierror)
    CHECK(found .and. short == 'ultramar')
    call MPI_Info_get(info, 'shape', 8, short, found, ierror)
    CHECK(.not. found .and. short == 'ultramar')
    length = 5
    call MPI_Info_get_string(info, 'colour', length, short, found, ierror)
    CHECK(short == 'ultra' .and. length == 11)
    call MPI_Info_get_nthkey(info, 0, short, ierror)
    CHECK(short == 'colour')
  end subroutine

  subroutine logicals
    integer :: grid, dims(2), coords(2)
    logical :: periods(2)
    call MPI_Cart_create(world, 2, [ranks, 1], [.false., .true.], .false., grid, ierror)
    call MPI_Cart_get(grid, 2, dims, periods, coords, ierror)
    CHECK(periods(2) .and. .not. periods(1) .and. coords(1) == me)
#ifndef HEADER
    call MPI_Sizeof(reshape([1d0, 2d0], [1, 2]), grid, ierror)
    CHECK(grid == 8)
    call MPI_Comm_size(size=grid, comm=alone, ierror=ierror)
    CHECK(grid == 1)
#endif
  end subroutine

  subroutine attributes
    interface
      integer(c_int) function c_get_attr(comm, key, value, found) bind(c, name='MPI_Comm_get_attr')
        use iso_c_binding
        integer(c_int), value :: comm, key
        type(c_ptr) :: value
        integer(c_int) :: found
      end function
    end interface
    external :: add_state, note_deletion
    integer :: key, kept, old, copy, narrow
    integer(aint) :: value
    logical :: found
    call MPI_Comm_get_attr(world, MPI_TAG_UB, value, found, ierror)
    CHECK(found .and. value == huge(0))
    call MPI_Attr_get(world, MPI_HOST, narrow, found, ierror)
    CHECK(found .and. narrow == MPI_PROC_NULL)

    call MPI_Comm_create_keyval(add_state, note_deletion, key, 5_aint, ierror)
    call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, kept, 0_aint, ierror)
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old, 0, ierror)
    call MPI_Comm_set_attr(world, key, 2_aint**40, ierror)
    call MPI_Comm_set_attr(world, kept, 1_aint, ierror)
    call MPI_Attr_put(world, old, -3, ierror)
    call MPI_Comm_dup(world, copy, ierror)
    call MPI_Comm_get_attr(copy, kept, value, found, ierror)
    CHECK(.not. found)
    call MPI_Comm_get_attr(copy, old, value, found, ierror)
    CHECK(found .and. value == -3)
    block
      use iso_c_binding
      type(c_ptr) :: address
      integer(aint), pointer :: seen_from_c
      CHECK(c_get_attr(copy, key, address, narrow) == MPI_SUCCESS)
      call c_f_pointer(address, seen_from_c)
      CHECK(seen_from_c == 2_aint**40 + 5)
    end block
    call MPI_Comm_free(copy, ierror)
    CHECK(deleted == 2_aint**40 + 5 .and. copy == MPI_COMM_NULL)
  end subroutine

  subroutine callbacks
    external :: add_twice, note_error
    character(len=MPI_MAX_ERROR_STRING) :: text
    integer :: op, handler, sum, length, code
    call MPI_Op_create(add_twice, .false., op, ierror)
    sum = 1
    call MPI_Reduce_local(10, sum, 1, MPI_INTEGER, op, ierror)
    CHECK(sum == 21)
    call MPI_Comm_create_errhandler(note_error, handler, ierror)
    call MPI_Comm_set_errhandler(alone, handler, ierror)
    call MPI_Send(me, 1, MPI_INTEGER, 4, 0, alone, code)
    call MPI_Error_string(code, text, length, ierror)
    CHECK(handled == code .and. index(text(:length), 'dest is 4') > 0)
  end subroutine

  subroutine old_datatypes
#ifdef HEADER
    integer :: pair(2), first, second, made, bounds(2)
    call MPI_Address(pair(1), first, ierror)
    call MPI_Address(pair(2), second, ierror)
    call MPI_Type_struct(2, [1, 1], [-8, second - first], [MPI_INTEGER, MPI_INTEGER], made, ierror)
    bounds = 77
    call MPI_Type_lb(made, bounds(1), ierror)
    CHECK(all(bounds == [-8, 77]))
    call MPI_Type_hvector(2, 1, 12, MPI_INTEGER, made, ierror)
    call MPI_Type_extent(made, first, ierror)
    CHECK(first == 16)
#endif
  end subroutine
end program

subroutine add_state(comm, key, state, value, copy, flag, ierror)
  integer :: comm, key, ierror
  integer(8) :: state, value, copy
  logical :: flag
  copy = value + state
  flag = .true.
  ierror = 0
end subroutine

subroutine note_deletion(comm, key, value, state, ierror)
  integer :: comm, key, ierror, handled
  integer(8) :: state, value, deleted
  common /seen/ deleted, handled
  deleted = value
  ierror = 0
end subroutine

subroutine tag_with_state(state, status, ierror)
  integer(8) :: state
  integer :: status(5), ierror
  status(4) = int(state)
  ierror = 0
end subroutine

subroutine double_state(state, ierror)
  integer(8) :: state
  integer :: ierror
  state = 2 * state
  ierror = 0
end subroutine

subroutine add_twice(in, inout, count, datatype)
  integer :: count, datatype, in(count), inout(count)
  inout = inout + 2 * in
end subroutine

subroutine note_error(comm, code)
  integer :: comm, code, handled
  integer(8) :: deleted
  common /seen/ deleted, handled
  handled = code
end subroutine
