/* Three sends and one barrier, among calls that a library might build out of more. */
#include <mpi.h>

int main(void) {
    int x = 0;
    MPI_Comm comm;
    MPI_Init(NULL, NULL);
    MPI_Pcontrol(1, "ignored");
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int i = 0; i < 3; i++)
        MPI_Send(&x, 1, MPI_INT, MPI_PROC_NULL, 0, comm);
    MPI_Bcast(&x, 1, MPI_INT, 0, comm);
    MPI_Barrier(comm);
    return MPI_Finalize();
}
