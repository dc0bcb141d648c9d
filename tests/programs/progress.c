/* Two ranks: transfers finish while one of them makes no MPI call. They signal through a mapped file. */
#include "buffers.h"

#include <stdatomic.h>
#include <sys/mman.h>

static atomic_int *signals;

static void map_signals(void) {
    char path[] = "/tmp/weft-progress-XXXXXX";
    if (rank == 0) CHECK_EQUAL(close(mkstemp(path)) | truncate(path, sizeof *signals), 0);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    FILE *file = fopen(path, "r+");
    CHECK(file);
    signals = mmap(NULL, sizeof *signals, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    CHECK(signals != MAP_FAILED);
    fclose(file);
    MPI_Barrier(WORLD);
    if (rank == 0) unlink(path);
}

/* The idle rank stays out of MPI until the other has got here. */
static void meet_outside_mpi(int idle_rank, size_t bytes) {
    static int meetings;
    meetings++;
    if (rank != idle_rank) *signals = meetings;
    for (int waited = 0; *signals < meetings; waited++) {
        if (waited > 30000) FAIL("%zu bytes made no progress in the background", bytes);
        usleep(1000);
    }
}

static void with_one_side_idle(int idle_rank, size_t bytes, Kind kind) {
    Buffer b = rank ? blank_buffer(kind, bytes) : full_buffer(kind, bytes, 1);
    MPI_Request request;
    /* The busy side starts late, so that nothing can happen inside the idle side's one call. */
    MPI_Barrier(WORLD);
    if (rank != idle_rank) usleep(5000);
    if (rank) MPI_Irecv(OF(b), 0, 0, WORLD, &request);
    else MPI_Issend(OF(b), 1, 0, WORLD, &request);
    if (rank != idle_rank) MPI_Wait(&request, MPI_STATUS_IGNORE);
    meet_outside_mpi(idle_rank, bytes);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_and_drop(&b, bytes, 1);
}

static void each_transfer_with_one_side_idle(int idle_rank) {
    if (!signals) map_signals();
    for (Kind kind = 0; kind < KINDS; kind += sampled() ? 3 : 1) {
        FOR_SOME_SIZES(bytes) with_one_side_idle(idle_rank, bytes, kind);
        if (!sampled()) with_one_side_idle(idle_rank, 20 << 20, kind);
    }
}

static void the_sender_computes(void) { each_transfer_with_one_side_idle(0); }
static void the_receiver_computes(void) { each_transfer_with_one_side_idle(1); }

static void a_burst_needs_no_later_call(void) {
    if (!signals) map_signals();
    for (int count = 1; count <= (sampled() ? 300 : 20000); count *= 3) {
        int *values = allocate(count * sizeof(int));
        MPI_Request *requests = allocate(count * sizeof(MPI_Request));
        for (int i = 0; i < count; i++) {
            if (rank == 0) values[i] = i;
            if (rank == 0) MPI_Isend(&values[i], 1, MPI_INT, 1, 0, WORLD, &requests[i]);
            else MPI_Recv(&values[i], 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQUAL(values[i], i);
        }
        meet_outside_mpi(0, count * sizeof(int));
        if (rank == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < count % 50; i++) {
            if (rank == 0) send_pattern(8, i, 1, 1);
            else receive_pattern(8, i, 0, 1);
        }
        meet_outside_mpi(0, 8);
        free(values);
        free(requests);
    }
}

TESTS(TEST(the_sender_computes), TEST(the_receiver_computes), TEST(a_burst_needs_no_later_call))
