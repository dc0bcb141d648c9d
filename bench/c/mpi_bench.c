/* OSU-style benchmarks that any MPI can build. */
#include "mpi_bench.h"

#include <stdlib.h>
#include <string.h>

double largest_of_all(double mine) {
    double largest;
    MPI_Allreduce(&mine, &largest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return largest;
}

void stop_all(void) {
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

void *take_buffer(const Case *c, size_t bytes) {
    if (!c->alloc) return allocate(bytes);
    void *buffer;
    MPI_Alloc_mem(bytes + !bytes, MPI_INFO_NULL, &buffer);
    return memset(buffer, 0, bytes);
}

void give_buffer(const Case *c, void *buffer) {
    if (c->alloc) MPI_Free_mem(buffer);
    else free(buffer);
}

int partner(const Case *c) {
    if (ranks != 2) fail("%s needs 2 ranks, not %d", c->benchmark->name, ranks);
    return 1 - rank;
}

int main(int argc, char **argv) {
    int first_case = parse_options(argc, argv), provided;
    int wanted = options.threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(NULL, NULL, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (provided < wanted) fail("this MPI lacks MPI_THREAD_MULTIPLE");
    if (options.tcp) fail("--tcp is for the limits program: choose the fabric with the MPI's own settings");

    const Benchmark *const families[] = {POINT_TO_POINT, ONE_SIDED, DATATYPES,   FILES, THREADS,
                                         GROWTH,         COLLECTIVES, IDLE, NULL};
    run_cases(families, argc - first_case, argv + first_case);
    MPI_Finalize();
    return 0;
}
