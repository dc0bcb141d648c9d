! Spawning and ports in each binding: mpif.h with HEADER, mpi_f08 with TYPES, and otherwise the module.
#ifdef TYPES
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
program spawning
#if defined(TYPES)
  use mpi_f08
#elif !defined(HEADER)
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  HANDLE(MPI_Comm) :: parents, other
  HANDLE(MPI_Info) :: infos(2)
  character(len=MPI_MAX_PORT_NAME) :: port, found
  character(len=1000) :: commands(2)
  character(len=20) :: words(3), table(2, 3), text
  integer :: rank, error, at, codes(3)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_get_parent(parents, error)
  if (parents /= MPI_COMM_NULL) then
    text = ''
    do at = 1, command_argument_count()
      call get_command_argument(at, words(1))
      text = trim(text) // '[' // trim(words(1)) // ']'
    end do
    call MPI_Send(text, len(text), MPI_CHARACTER, 0, 0, parents, error)
    call MPI_Comm_disconnect(parents, error)
    call MPI_Finalize(error)
    stop
  end if

  call get_command_argument(0, commands(1))
  commands(2) = '  ' // commands(1)(:998)
  infos = MPI_INFO_NULL
  words = [character(len=20) :: ' a b', 'c', '']
  ! Away from the root the arguments mean nothing, and need not end.
  if (rank /= 0) words = 'x'
  codes = -1
  call MPI_Comm_spawn(commands(2), words, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, other, codes, error)
  if (any(codes /= [MPI_SUCCESS, -1, -1])) error stop 'the codes are wrong'
  call expect([character(len=20) :: '[a b][c]'])
  call MPI_Comm_spawn(commands(1), MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, other, &
    MPI_ERRCODES_IGNORE, error)
  call expect([character(len=20) :: ''])

  table(1, :) = [character(len=20) :: 'one', '', 'never']
  table(2, :) = [character(len=20) :: 'two', '2', '']
  call MPI_Comm_spawn_multiple(2, commands, table, [1, 2], infos, 0, MPI_COMM_WORLD, other, codes, error)
  call expect([character(len=20) :: '[one]', '[two][2]', '[two][2]'])
  call MPI_Comm_spawn_multiple(2, commands, MPI_ARGVS_NULL, [1, 1], infos, 0, MPI_COMM_WORLD, other, &
    MPI_ERRCODES_IGNORE, error)
  call expect([character(len=20) :: '', ''])

  if (rank == 0) then
    call MPI_Open_port(MPI_INFO_NULL, port, error)
    call MPI_Publish_name('padded   ', MPI_INFO_NULL, port, error)
    call MPI_Barrier(MPI_COMM_WORLD, error)
    call MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, other, error)
    call MPI_Unpublish_name('padded', MPI_INFO_NULL, port, error)
    call MPI_Close_port(port, error)
    call expect([character(len=20) :: 'found'])
  else
    call MPI_Barrier(MPI_COMM_WORLD, error)
    call MPI_Lookup_name('padded', MPI_INFO_NULL, found, error)
    call MPI_Comm_connect(found, MPI_INFO_NULL, 0, MPI_COMM_SELF, other, error)
    text = 'found'
    call MPI_Send(text, len(text), MPI_CHARACTER, 0, 0, other, error)
    call MPI_Comm_disconnect(other, error)
  end if
  call MPI_Finalize(error)

contains

  subroutine expect(texts)
    character(len=20), intent(in) :: texts(:)
    do at = 1, merge(size(texts), 0, rank == 0)
      call MPI_Recv(text, len(text), MPI_CHARACTER, at - 1, 0, other, MPI_STATUS_IGNORE, error)
      if (text /= texts(at)) error stop 'got ' // text // ' in place of ' // texts(at)
    end do
    call MPI_Comm_disconnect(other, error)
  end subroutine
end program
