/* The program whose start is timed at scale. Every rank takes part in a sum and prints it. The job then waits,
 * so that it can be measured, until rank 0's input ends. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long mine = rank, sum;
    MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    printf("%d %ld\n", rank, sum);
    fflush(stdout);
    while (rank == 0 && getchar() != EOF)
        ;
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
