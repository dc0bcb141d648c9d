/* What a rank costs while it does nothing. */
#define _GNU_SOURCE
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "mpi_bench.h"

static double footprint(const Case *c) {
    (void)c;
    MPI_Barrier(MPI_COMM_WORLD);
    FILE *summary = fopen("/proc/self/smaps_rollup", "r");
    double kibibytes;
    if (!summary || fscanf(summary, "%*[^\n] Rss: %*d kB Pss: %lf", &kibibytes) != 1)
        fail("cannot read /proc/self/smaps_rollup");
    fclose(summary);
    return largest_of_all(kibibytes);
}

/* The share of a core that rank 1 uses while a message is `size` milliseconds late. */
static double waiting(const Case *c) {
    int other = partner(c);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        usleep(c->size * 1000);
        MPI_Send(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD);
        return largest_of_all(0);
    }
    double start = now();
    clock_t before = clock();
    MPI_Recv(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return largest_of_all(100.0 * (clock() - before) / CLOCKS_PER_SEC / (now() - start));
}

const Benchmark IDLE[] = {
    {"footprint", KIBIBYTES, "0", footprint, NULL},
    {"waiting", PERCENT, "1000", waiting, NULL},
    {0},
};
