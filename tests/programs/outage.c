/* Every rank keeps numbered messages in flight to every other, while rank 0 runs the shell command in
 * WEFT_TEST_OUTAGE, which does something to the network. All have one tag, so any that is lost, doubled or
 * reordered lands in another's buffer. One-sided calls go along, and each must take effect once. */
#include "check.h"

#include <poll.h>

static const int SIZES[] = {8, 1000000, 100, 20000, 8, 3000, 2500000, 8, 70000, 300000, 40};
enum { WINDOW = COUNT(SIZES), CALM_ROUNDS = 2, PUT = 300000 };

/* A count of accumulates, then room for each rank's put. */
static MPI_Win window;

static uint64_t seed_of(int round, int from, int to, int index) {
    return ((round * (uint64_t)ranks + from) * ranks + to) * WINDOW + index;
}

static void exchange(int round, int to, int from) {
    MPI_Request requests[2 * WINDOW];
    void *in[WINDOW], *out[WINDOW];
    for (int i = 0; i < WINDOW; i++) {
        in[i] = allocate(SIZES[i]);
        out[i] = filled(SIZES[i], seed_of(round, rank, to, i));
    }
    static const long one = 1;
    void *put = filled(PUT, round);
    MPI_Aint place = sizeof one + rank * PUT;
    MPI_Put(put, PUT, MPI_BYTE, to, place, PUT, MPI_BYTE, window);
    for (int i = 0; i < WINDOW; i++) {
        MPI_Accumulate(&one, 1, MPI_LONG, to, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Irecv(in[i], SIZES[i], MPI_BYTE, from, 0, WORLD, &requests[WINDOW + i]);
        MPI_Isend(out[i], SIZES[i], MPI_BYTE, to, 0, WORLD, &requests[i]);
    }
    /* A finished send's buffer is the program's again, so a resend must not need it. */
    for (int i; MPI_Waitany(WINDOW, requests, &i, MPI_STATUS_IGNORE), i != MPI_UNDEFINED;) {
        memset(out[i], 0xEE, SIZES[i]);
    }
    MPI_Waitall(WINDOW, requests + WINDOW, MPI_STATUSES_IGNORE);
    for (int i = 0; i < WINDOW; i++) {
        CHECK_FILLED(in[i], SIZES[i], seed_of(round, from, rank, i));
        free(in[i]);
        free(out[i]);
    }
    MPI_Win_flush(to, window);
    MPI_Get(memset(put, 0, PUT), PUT, MPI_BYTE, to, place, PUT, MPI_BYTE, window);
    MPI_Win_flush(to, window);
    CHECK_FILLED(put, PUT, round);
    free(put);
}

static void messages_outlast_the_outage(void) {
    FILE *command = NULL;
    long *accumulated, round = 0;
    MPI_Win_allocate(sizeof *accumulated + ranks * PUT, 1, MPI_INFO_NULL, WORLD, &accumulated, &window);
    *accumulated = 0;
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, window);
    for (int rounds_left = CALM_ROUNDS; rounds_left > 0; round++) {
        for (int distance = 1; distance < ranks; distance++)
            exchange(round, (rank + distance) % ranks, (rank + ranks - distance) % ranks);
        if (rank == 0 && round == 0) CHECK((command = popen(getenv("WEFT_TEST_OUTAGE") ?: ":", "r")));
        if (rank == 0) rounds_left -= poll(&(struct pollfd){fileno(command), POLLIN, 0}, 1, 0) == 1;
        MPI_Bcast(&rounds_left, 1, MPI_INT, 0, WORLD);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    CHECK_EQUAL(*accumulated, round * (ranks - 1) * WINDOW);
    MPI_Win_free(&window);
    if (rank == 0) CHECK_EQUAL(pclose(command), 0);
}

TESTS(TEST(messages_outlast_the_outage))
