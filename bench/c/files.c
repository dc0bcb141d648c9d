/* Collective IO on one file in TMPDIR, which stays in the page cache. The size is each rank's bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "mpi_bench.h"

typedef struct {
    size_t run; /* the bytes of each turn that a rank takes in the file; 0 for all of them */
    bool writes, nonblocking;
} Pattern;

typedef struct {
    const Pattern *pattern;
    MPI_File file;
    char *buffer;
    int bytes;
} Transfer;

static void transfer(void *state) {
    Transfer *t = state;
    MPI_Request request;
    if (t->pattern->nonblocking) {
        MPI_File_iwrite_at_all(t->file, 0, t->buffer, t->bytes, MPI_BYTE, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (t->pattern->writes) {
        MPI_File_write_at_all(t->file, 0, t->buffer, t->bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    } else {
        MPI_File_read_at_all(t->file, 0, t->buffer, t->bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    }
}

static MPI_File open_temporary(void) {
    char name[4096];
    int id = getpid();
    MPI_File file;
    MPI_Bcast(&id, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(name, sizeof name, "%s/mpi-bench-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", id);
    int mode = MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE;
    if (MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file) != MPI_SUCCESS) fail("cannot create %s", name);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

static double timed(const Case *c) {
    const Pattern *pattern = c->benchmark->detail;
    size_t run = pattern->run ? pattern->run : c->size;
    if (!c->size || c->size % run || c->size * ranks > 1 << 30)
        fail("%s takes a multiple of %zu bytes, and at most 1 GiB in all", c->benchmark->name, run);
    Transfer t = {pattern, open_temporary(), take_buffer(c, c->size), c->size};
    MPI_Datatype part;
    int turns = c->size / run;
    MPI_Type_create_subarray(2, (int[]){turns, run * ranks}, (int[]){turns, run}, (int[]){0, run * rank}, MPI_ORDER_C,
                             MPI_BYTE, &part);
    MPI_Type_commit(&part);
    MPI_File_set_view(t.file, 0, MPI_BYTE, part, "native", MPI_INFO_NULL);
    write_pattern(t.buffer, c->size, rank);
    MPI_File_write_at_all(t.file, 0, t.buffer, t.bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    write_pattern(t.buffer, c->size, pattern->writes ? ranks + rank : 2 * ranks);

    double seconds = time_steps(transfer, &t);
    if (options.validate && pattern->writes) {
        write_all(t.buffer, c->size);
        MPI_File_read_at(t.file, 0, t.buffer, t.bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    if (options.validate) check_pattern(t.buffer, c->size, pattern->writes ? ranks + rank : rank);
    MPI_File_close(&t.file);
    MPI_Type_free(&part);
    give_buffer(c, t.buffer);
    return seconds;
}

#define BOTH(name, sizes, run)                                                       \
    {"file-write-" name, LATENCY, sizes, timed, &(const Pattern){run, true, false}}, \
    {"file-read-" name, LATENCY, sizes, timed, &(const Pattern){run, false, false}}

const Benchmark FILES[] = {
    BOTH("blocks", "1K,4M", 0),
    BOTH("tiles", "1M,4M", 64 << 10),
    BOTH("rows", "40000,4000000", 2000),
    BOTH("cells", "8000,2M", 8),
    {"file-iwrite-rows", LATENCY, "40000,4000000", timed, &(const Pattern){2000, true, true}},
    {0},
};
