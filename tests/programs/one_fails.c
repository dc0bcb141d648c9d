/* one_fails HOW: the ranks sum their numbers. Then the last one prints, and ends in the way that is named while
 * the others wait for it. With "never", all end well. */
#include "check.h"
#include <signal.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK_EQUAL(argc, 2);
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQUAL(sum, ranks * (ranks - 1) / 2);
    if (rank == ranks - 1) {
        printf("last words\n");
        fflush(stdout);
        if (!strcmp(argv[1], "exit"))
            exit(3);
        if (!strcmp(argv[1], "abort"))
            MPI_Abort(WORLD, 7);
        if (!strcmp(argv[1], "segv"))
            raise(SIGSEGV);
        if (!strcmp(argv[1], "kill"))
            raise(SIGKILL);
    }
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
