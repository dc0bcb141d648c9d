/* What ranks hold and burn while they have nothing to do. Judged by CPU time, so load does not matter. */
#include "buffers.h"
#include "process.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

/* The library's code is in memory once for the node, so its share counts only where there are many ranks. */
static void an_idle_rank_is_small(void) {
    MPI_Barrier(WORLD);
    CHECK_THAT(field_of("/proc/self/smaps_rollup", "Pss_Anon:", 10) + field_of("/proc/self/smaps_rollup", "Pss_Shmem:", 10), <, 1024);
    if (ranks >= 16) CHECK_THAT(field_of("/proc/self/smaps_rollup", "Pss:", 10), <, 2048);
}

static void under_a_hundredth_of_a_core(void (*wait_for_rank_0)(void)) {
    enum { SECONDS = 1 };
    wait_for_rank_0();
    clock_t before = clock();
    if (rank == 0) sleep(SECONDS);
    wait_for_rank_0();
    CHECK_THAT(clock() - before, <, SECONDS * CLOCKS_PER_SEC / 100);
}

static void in_a_barrier(void) { MPI_Barrier(WORLD); }

static void in_a_receive(void) {
    if (rank) MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    for (int other = 1; other < ranks && rank == 0; other++) send_pattern(0, 0, other, 0);
}

static void in_a_send(void) {
    static char message[100000];
    if (rank) MPI_Ssend(message, sizeof message, MPI_BYTE, 0, 0, WORLD);
    for (int other = 1; other < ranks && rank == 0; other++)
        MPI_Recv(message, sizeof message, MPI_BYTE, other, 0, WORLD, MPI_STATUS_IGNORE);
}

static void waiters_sleep(void) {
    under_a_hundredth_of_a_core(in_a_barrier);
    under_a_hundredth_of_a_core(in_a_receive);
    under_a_hundredth_of_a_core(in_a_send);
}

/* A thread that ticked would go to sleep again hundreds of times. */
static void no_thread_ticks_while_the_program_is_away(void) {
    struct rusage before, after;
    in_a_send();
    usleep(100000);
    getrusage(RUSAGE_SELF, &before);
    usleep(600000);
    getrusage(RUSAGE_SELF, &after);
    CHECK_THAT(after.ru_nvcsw - before.ru_nvcsw, <, 25);
}

/* A rank that spun until its time slice ended would burn milliseconds on each turn. */
static void crowded_ranks_give_way(void) {
    enum { TURNS = 500, MICROSECONDS_PER_TURN = 500 };
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, token = 0, sum;
    clock_t before = clock();
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &token, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&token, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK_EQUAL(sum, ranks * (ranks - 1) / 2);
    }
    CHECK_THAT(clock() - before, <, TURNS * MICROSECONDS_PER_TURN);
}

static void no_port_or_device_is_open(void) {
    in_a_send();
    for (int descriptor = 3; descriptor < 1024; descriptor++) {
        int domain;
        if (!getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain})) CHECK_EQUAL(domain, AF_UNIX);
    }
    CHECK_EQUAL(descriptors_like("/dev/infiniband"), 0);
}

TESTS(TEST(an_idle_rank_is_small), TEST(waiters_sleep), TEST(crowded_ranks_give_way),
      TEST(no_thread_ticks_while_the_program_is_away), TEST(no_port_or_device_is_open))
