/* The families of MPI benchmarks, and their buffers. */
#ifndef MPI_BENCH_H
#define MPI_BENCH_H

#include <mpi.h>

#include "harness.h"

extern const Benchmark POINT_TO_POINT[], ONE_SIDED[], DATATYPES[], FILES[], THREADS[], GROWTH[], COLLECTIVES[], IDLE[];

void *take_buffer(const Case *c, size_t bytes);
void give_buffer(const Case *c, void *buffer);

/* The other rank of a benchmark for two. */
int partner(const Case *c);

#endif
