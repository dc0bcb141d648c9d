/* Passes a message round a ring, and says which library did it. Also valid C++. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, ranks, previous;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, &previous, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    printf("rank %d of %d heard from %d\n", rank, ranks, previous);

    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4200]; rank == 0 && fgets(line, sizeof line, maps);)
        if (strstr(line, "/libmpi") && strstr(line, " r-xp ")) printf("library %s", strchr(line, '/'));
    return MPI_Finalize();
}
