/* Makes the mistake that its argument names, under the default error handler. */
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv) {
    const char *mistake = argv[argc - 1];
    int rank;
    if (!strcmp(mistake, "early"))
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(mistake, "rank") && rank == 1)
        MPI_Send(&rank, 1, MPI_INT, 5, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    if (!strcmp(mistake, "late"))
        MPI_Barrier(MPI_COMM_WORLD);
    return 0;
}
