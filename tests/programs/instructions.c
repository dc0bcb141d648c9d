/* Two ranks, for callgrind: small sends and receives that never have to wait, each kind in its own function. */
#include "check.h"

enum { BATCH = 16, BATCHES = 60 };

static long values[BATCH];

__attribute__((noipa)) void counted_sends(void) {
    for (int i = 0; i < BATCH; i++) MPI_Send(&values[i], 1, MPI_LONG, 1, 0, WORLD);
}

__attribute__((noipa)) void counted_receives(void) {
    for (int i = 0; i < BATCH; i++) MPI_Recv(&values[i], 1, MPI_LONG, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

/* The ranks take turns through two named pipes, so that no MPI call spins or drains the ring early. */
static void pass_turn(FILE *pipe) {
    fputc(0, pipe);
    fflush(pipe);
}

static void small_messages(void) {
    FILE *sent = fopen(getenv("SENT_PIPE"), rank ? "r" : "w"), *taken = fopen(getenv("TAKEN_PIPE"), rank ? "w" : "r");
    CHECK(sent && taken);
    for (int i = 0; i < 100; i++) MPI_Sendrecv_replace(values, 1, MPI_LONG, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    for (int batch = 0; batch < BATCHES; batch++) {
        if (rank == 0) {
            CHECK_EQUAL(fgetc(taken), 0);
            values[BATCH - 1] = batch;
            counted_sends();
            pass_turn(sent);
        } else {
            pass_turn(taken);
            CHECK_EQUAL(fgetc(sent), 0);
            counted_receives();
            CHECK_EQUAL(values[BATCH - 1], batch);
        }
    }
    if (rank == 0) printf("batch %d\n", BATCH);
}

TESTS(TEST(small_messages))
