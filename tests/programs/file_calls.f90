! Files from Fortran: handles, padded names, wide offsets, and a data representation with Fortran's callbacks.
module negated
  use mpi
  implicit none
contains
  subroutine store(memory, datatype, count, file, position, state, ierror)
    integer :: memory(*), datatype, count, file(*), ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    file(:count) = int(state) - memory(position + 1:position + count)
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
  end subroutine

  subroutine measure(datatype, extent, state, ierror)
    integer :: datatype, ierror
    integer(MPI_ADDRESS_KIND) :: extent, state
    extent = 4
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == 100)
  end subroutine
end module

program file_calls
  use negated
  implicit none
  integer :: file, rank, ranks, etype, filetype, values(2), status(MPI_STATUS_SIZE), count, ierror
  integer(MPI_OFFSET_KIND) :: far = 2_8**33, found
  character(40) :: name = 'numbers', representation
  logical :: atomic

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL, ierror)
  call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, store, measure, 100_MPI_ADDRESS_KIND, ierror)
  call MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_RDWR + MPI_MODE_CREATE, MPI_INFO_NULL, file, ierror)
  call MPI_File_set_view(file, far, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL, ierror)
  call MPI_File_get_view(file, found, etype, filetype, representation, ierror)
  if (found /= far .or. etype /= MPI_INTEGER .or. representation /= 'negated') error stop 'the view'
  call MPI_File_write_ordered(file, [rank, 7], 2, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
  call MPI_File_read_at_all(file, 2_8 * rank, values, 2, MPI_INTEGER, status, ierror)
  call MPI_Get_count(status, MPI_INTEGER, count, ierror)
  if (count /= 2 .or. any(values /= [100 - rank, 93])) error stop 'the values'
  call MPI_File_set_atomicity(file, .true., ierror)
  call MPI_File_get_atomicity(file, atomic, ierror)
  call MPI_File_close(file, ierror)
  inquire(file='numbers', size=found)
  if (.not. atomic .or. file /= MPI_FILE_NULL .or. found /= far + 8 * ranks) error stop 'the file'
  call MPI_Finalize(ierror)
end program
