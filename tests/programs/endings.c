/* The last rank ends badly while the others wait for it, or are in the middle of sending to it. */
#include "buffers.h"

#include <signal.h>

static void end_with(void (*ending)(void)) {
    int last = ranks - 1;
    MPI_Barrier(WORLD);
    if (rank == last) {
        receive_pattern(100000, 0, 0, 0);
        printf("last words\n");
        ending();
    }
    while (rank == 0) send_pattern(100000, 0, last, 0);
    MPI_Recv(NULL, 0, MPI_BYTE, last, 0, WORLD, MPI_STATUS_IGNORE);
    FAIL("received a message that was never sent");
}

static void call_abort(void) { MPI_Abort(WORLD, 7); }
static void exit_with_5(void) { exit(5); }
static void exit_with_0(void) { exit(0); }
static void send_to_no_one(void) { MPI_Send(NULL, 0, MPI_BYTE, 4321, 0, WORLD); }

static void kill_self(void) {
    fflush(stdout);
    raise(SIGKILL);
}

static void aborts(void) { end_with(call_abort); }
static void exits(void) { end_with(exit_with_5); }
static void exits_without_finalize(void) { end_with(exit_with_0); }
static void is_killed(void) { end_with(kill_self); }
static void passes_a_bad_rank(void) { end_with(send_to_no_one); }

TESTS(TEST(aborts), TEST(exits), TEST(exits_without_finalize), TEST(is_killed), TEST(passes_a_bad_rank))
