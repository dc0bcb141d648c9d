/* Ranks that wait only in epoll. A lost wake-up leaves one there until the time is up. */
#include "check.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

enum { PATIENCE_MS = 60000, FROM_MPI, FROM_SOCKET };

static int open_loop(void) {
    int loop = epoll_create1(0), descriptor;
    MPIX_Event_fd(&descriptor);
    CHECK(!epoll_ctl(loop, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){EPOLLIN | (rank % 2 ? EPOLLET : 0), {.u32 = FROM_MPI}}));
    return loop;
}

static unsigned next_event(int loop) {
    struct epoll_event event;
    CHECK_EQUAL(epoll_wait(loop, &event, 1, PATIENCE_MS), 1);
    return event.data.u32;
}

static void finish(int loop, MPI_Request *request) {
    for (int is_done = 0; !is_done;) {
        MPIX_Event_arm();
        MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
        if (!is_done) next_event(loop);
    }
}

/* The pauses put each arrival at another point between arming, testing and sleeping. */
static void no_wake_up_is_lost(void) {
    enum { LONGEST = 300000 };
    int loop = open_loop(), next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, sum;
    char *out = allocate(LONGEST), *in = allocate(LONGEST);
    uint64_t shared = 1, own = rank;
    MPI_Comm comms[2] = {WORLD};
    MPI_Comm_dup(WORLD, &comms[1]);
    for (int turn = 0; turn < (sampled() ? 60 : 600); turn++) {
        int bytes = random_below(&shared, LONGEST) >> random_below(&shared, 18);
        MPI_Comm comm = comms[random_below(&shared, 2)];
        MPI_Request requests[3];
        fill(out, bytes, turn);
        MPI_Irecv(in, bytes, MPI_BYTE, previous, turn, comm, &requests[0]);
        if (random_below(&own, 2)) usleep(random_below(&own, 100));
        (turn % 3 ? MPI_Isend : MPI_Issend)(out, bytes, MPI_BYTE, next, turn, comm, &requests[1]);
        MPI_Iallreduce(&turn, &sum, 1, MPI_INT, MPI_SUM, comms[turn % 2], &requests[2]);
        for (int i = 0; i < 3; i++) finish(loop, &requests[(i + turn) % 3]);
        CHECK_FILLED(in, bytes, turn);
        CHECK_EQUAL(sum, turn * ranks);
    }
    MPI_Comm_free(&comms[1]);
}

static void *write_late(void *socket) {
    usleep(500000);
    CHECK_EQUAL(write(*(int *)socket, "!", 1), 1);
    return NULL;
}

/* It hears a socket and then a message that it has no receive for, and sleeps in between. */
static void a_server_is_idle_between_events(void) {
    int loop = open_loop(), ends[2], is_there = 0, turns = 0;
    char byte = 0;
    pthread_t client;
    struct rusage before, after;
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        usleep(500000);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
    }
    if (rank) return;
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK(!epoll_ctl(loop, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u32 = FROM_SOCKET}}));
    pthread_create(&client, NULL, write_late, &ends[1]);
    clock_t start = clock();
    getrusage(RUSAGE_SELF, &before);
    for (; !is_there; turns++) {
        MPIX_Event_arm();
        MPI_Iprobe(1, 0, WORLD, &is_there, MPI_STATUS_IGNORE);
        if (!is_there && next_event(loop) == FROM_SOCKET) {
            CHECK_EQUAL(read(ends[0], &byte, 1), 1);
            MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
        }
    }
    getrusage(RUSAGE_SELF, &after);
    CHECK_THAT(clock() - start, <, CLOCKS_PER_SEC / 50);
    CHECK_THAT(after.ru_nvcsw - before.ru_nvcsw, <, 150);
    CHECK_THAT(turns, <, 40);
    CHECK_EQUAL(byte, '!');
    MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    pthread_join(client, NULL);
}

static void sends_that_lean_on_buffering_complete(void) {
    enum { BYTES = 20 << 20 };
    char *bytes = allocate(BYTES);
    MPI_Request request;
    MPI_Isend(bytes, BYTES, MPI_BYTE, (rank + 1) % ranks, 0, WORLD, &request);
    finish(open_loop(), &request);
    MPI_Recv(bytes, BYTES, MPI_BYTE, (rank + ranks - 1) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
}

static void add(void *in, void *in_out, int *count, MPI_Datatype *datatype) {
    (void)count, (void)datatype;
    CHECK_EQUAL(gettid(), getpid());
    *(int *)in_out += *(int *)in;
}

static void the_programs_operation_runs_in_its_own_thread(void) {
    int sum, loop = open_loop();
    MPI_Op op;
    MPI_Request request;
    MPI_Op_create(add, 1, &op);
    for (int turn = 0; turn < 2 * ranks; turn++) {
        if (rank == turn % ranks) usleep(20000);
        MPI_Iallreduce(&rank, &sum, 1, MPI_INT, op, WORLD, &request);
        finish(loop, &request);
        CHECK_EQUAL(sum, ranks * (ranks - 1) / 2);
    }
    MPI_Op_free(&op);
}

TESTS_WITH(MPI_THREAD_FUNNELED, TEST(no_wake_up_is_lost), TEST(a_server_is_idle_between_events),
           TEST(sends_that_lean_on_buffering_complete), TEST(the_programs_operation_runs_in_its_own_thread))
