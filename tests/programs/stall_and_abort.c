/* stall_and_abort FOLDER SECONDS: every rank talks to every other and writes a file of its own. The odd ranks
 * then stall outside MPI while the even ones wait for them. Afterwards the last rank aborts the job with
 * code 42, while the others are sending to it. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK_EQUAL(argc, 3);
    enum { BLOCK = 20000 };
    char *out = calloc(ranks, BLOCK), *in = calloc(ranks, BLOCK), path[4096];
    MPI_Alltoall(out, BLOCK, MPI_CHAR, in, BLOCK, MPI_CHAR, WORLD);

    snprintf(path, sizeof path, "%s/rank%d", argv[1], rank);
    FILE *file = fopen(path, "w");
    CHECK(file && fwrite(in, BLOCK, ranks, file) == (size_t)ranks && fclose(file) == 0);
    if (rank % 2)
        sleep(atoi(argv[2]));
    MPI_Barrier(WORLD);

    if (rank == ranks - 1) {
        printf("cannot write the results\n");
        MPI_Abort(WORLD, 42);
    }
    for (;;)
        MPI_Alltoall(out, BLOCK, MPI_CHAR, in, BLOCK, MPI_CHAR, WORLD);
}
