/* Calls that the fast paths would take, each often enough to be sure of that. */
#include <mpi.h>

int main(void) {
    int rank, value = 0, *base;
    MPI_Comm copy;
    MPI_Win window;
    MPI_Request request;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_set_name(copy, "copy");
    MPI_Win_allocate(sizeof value, 1, MPI_INFO_NULL, copy, &base, &window);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < 20; i++) {
        MPI_Irecv(&value, 1, MPI_INT, !rank, MPI_ANY_TAG, copy, &request);
        MPI_Send(&i, 1, MPI_INT, !rank, 7, copy);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Send(&i, 1, MPI_INT, 1, 8, MPI_COMM_WORLD);
        if (rank == 1) MPI_Recv(&value, 1, MPI_INT, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Put(&i, 1, MPI_INT, !rank, 0, 1, MPI_INT, window);
        MPI_Win_flush_all(window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Comm_free(&copy);
    MPI_Finalize();
    return 0;
}
