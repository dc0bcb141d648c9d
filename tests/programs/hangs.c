/* Programs that hang, for three ranks unless they say otherwise. `hangs NAME mended` runs the corrected twin. */
#include "check.h"

#include <pthread.h>
#include <signal.h>

static bool mended;
static int number;

static void ring(void) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    if (mended && rank == 0) MPI_Send(&rank, 1, MPI_INT, previous, 7, WORLD);
    MPI_Recv(&number, 1, MPI_INT, next, 7, WORLD, MPI_STATUS_IGNORE);
    if (!mended || rank) MPI_Send(&rank, 1, MPI_INT, previous, 7, WORLD);
}

static void wrong_tag(void) {
    if (rank == 0) MPI_Send(&rank, 1, MPI_INT, 1, mended ? 5 : 6, WORLD);
    if (rank == 1) MPI_Recv(&number, 1, MPI_INT, 0, 5, WORLD, MPI_STATUS_IGNORE);
}

/* Synchronous, and longer than a stuck rank takes in. */
static void sends(void) {
    enum { LONG = 80 << 20 };
    char *bytes = allocate(LONG);
    if (rank == 0) MPI_Ssend(&rank, 1, MPI_INT, 2, 1, WORLD);
    if (rank == 1) MPI_Send(bytes, LONG, MPI_BYTE, 2, 2, WORLD);
    for (int tag = 1; tag <= 2 && rank == 2 && mended; tag++) MPI_Recv(bytes, LONG, MPI_BYTE, tag - 1, tag, WORLD, MPI_STATUS_IGNORE);
}

static void probes(void) {
    MPI_Comm reversed;
    MPI_Message message;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "reversed");
    for (int dest = 1; dest <= 2 && rank == 2 && mended; dest++) MPI_Send(NULL, 0, MPI_INT, dest, 3, reversed);
    if (rank == 0) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 0, 3, reversed, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Mprobe(0, 3, reversed, &message, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Mrecv(NULL, 0, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Comm_free(&reversed);
}

/* Five ranks. Each has a request that it does not wait for, and that must not be blamed. */
static void waits(void) {
    MPI_Request requests[2], other;
    int index, indexes[2];
    MPI_Irecv(NULL, 0, MPI_INT, 4, 9, WORLD, &other);
    for (int dest = 0; dest < 4 && rank == 4; dest++)
        for (int tag = 0; tag < 2 && mended; tag++) MPI_Send(NULL, 0, MPI_INT, dest, tag, WORLD);
    if (rank < 4) {
        MPI_Recv_init(NULL, 0, MPI_INT, 4, 0, WORLD, &requests[0]);
        MPI_Start(&requests[0]);
        MPI_Irecv(NULL, 0, MPI_INT, 4, 1, WORLD, &requests[1]);
        if (rank == 0) MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        if (rank == 2) MPI_Waitsome(2, requests, &index, indexes, MPI_STATUSES_IGNORE);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Request_free(&requests[0]);
    }
    MPI_Cancel(&other);
    MPI_Wait(&other, MPI_STATUS_IGNORE);
}

/* MPI_Finalize must not pass for the barrier. */
static void skipped_barrier(void) {
    if (mended || rank != ranks - 1) MPI_Barrier(WORLD);
}

/* After the first few, these meet in shared memory. */
static void skipped_allreduce(void) {
    for (int turn = rank == 1 && !mended; turn < 10; turn++) MPI_Allreduce(&rank, &number, 1, MPI_INT, MPI_SUM, WORLD);
}

static void skipped_ibcast(void) {
    MPI_Request request;
    if (rank == 0 && !mended) return;
    MPI_Ibcast(&number, 1, MPI_INT, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void partitions(void) {
    MPI_Request request;
    int halves[2] = {0};
    if (rank == 0) MPI_Psend_init(halves, 2, 1, MPI_INT, 1, 4, WORLD, MPI_INFO_NULL, &request);
    if (rank == 1) MPI_Precv_init(halves, 2, 1, MPI_INT, 0, 4, WORLD, MPI_INFO_NULL, &request);
    if (rank == 2) return;
    MPI_Start(&request);
    if (rank == 0) MPI_Pready_range(0, mended, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

static MPI_Win window(void) {
    MPI_Win win;
    void *memory;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_set_name(win, "halo");
    return win;
}

static void skipped_fence(void) {
    MPI_Win win = window();
    if (mended || rank != 2) MPI_Win_fence(0, win);
    if (mended) MPI_Win_free(&win);
}

static MPI_Group only(int member) {
    MPI_Group group;
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &group);
    MPI_Group_free(&all);
    return group;
}

/* Rank 1 posts to the wrong rank. */
static void epochs(void) {
    MPI_Win win = window();
    MPI_Group partner = only(rank == 0 ? 1 : mended ? 0 : 2);
    if (rank == 0) {
        MPI_Win_start(partner, 0, win);
        MPI_Get(&number, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
        MPI_Win_complete(win);
    } else if (rank == 1) {
        MPI_Win_post(partner, 0, win);
        MPI_Win_wait(win);
    }
    MPI_Group_free(&partner);
    if (mended) MPI_Win_free(&win);
}

static void keep_a_lock(bool is_wanted) {
    MPI_Win win = window();
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, win);
        MPI_Put(&rank, 1, MPI_INT, 2, 0, 1, MPI_INT, win);
        MPI_Win_flush(2, win);
    }
    MPI_Barrier(WORLD);
    if (rank == 1 && is_wanted) {
        MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, win);
        MPI_Get(&number, 1, MPI_INT, 2, 0, 1, MPI_INT, win);
        MPI_Win_unlock(2, win);
    }
    if (mended && rank == 0) MPI_Win_unlock(2, win);
    if (mended) MPI_Win_free(&win);
}

static void wanted_lock(void) { keep_a_lock(true); }
static void forgotten_lock(void) { keep_a_lock(false); }

static void skipped_write(void) {
    MPI_File file;
    MPI_File_open(WORLD, getenv("HANGS_FILE"), MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (mended || rank != 1) MPI_File_write_at_all(file, 4 * rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    if (mended) MPI_File_close(&file);
}

static void skipped_iwrite(void) {
    MPI_File file;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_File_open(WORLD, getenv("HANGS_FILE"), MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (mended || rank != 1) MPI_File_iwrite_at_all(file, 4 * rank, &rank, 1, MPI_INT, &request);
    /* This wait leaves the access to the file's thread. */
    MPI_Waitany(1, &request, &number, MPI_STATUS_IGNORE);
    if (mended) MPI_File_close(&file);
}

static MPI_Comm copies[2];

static void *receive_on_a_copy(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, 0, 2, copies[1], MPI_STATUS_IGNORE);
    return unused;
}

/* Every thread is in MPI, so none can help. The requests may lie in two lanes. */
static void threads(void) {
    pthread_t thread;
    MPI_Request requests[2];
    int index;
    for (int i = 0; i < 2; i++) MPI_Comm_dup(WORLD, &copies[i]);
    for (int i = 0; i < 3 && rank == 0 && mended; i++) MPI_Send(NULL, 0, MPI_INT, 1, i, copies[i > 0]);
    if (rank == 1) {
        pthread_create(&thread, NULL, receive_on_a_copy, NULL);
        for (int i = 0; i < 2; i++) MPI_Irecv(NULL, 0, MPI_INT, 0, i, copies[i], &requests[i]);
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        pthread_join(thread, NULL);
    }
    for (int i = 0; i < 2 && mended; i++) MPI_Comm_free(&copies[i]);
}

static void *idle(void *unused) {
    pause();
    return unused;
}

/* The program has promised that the thread makes no call. */
static void ring_beside_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    ring();
}

/* Five ranks that never end, and that no proof can catch. */
static void mixed(void) {
    MPI_Request request;
    if (rank == 0 && ranks > 1) MPI_Irecv(NULL, 0, MPI_INT, 1, 4, WORLD, &request);
    if (rank == 0) pause();
    for (int tag = 0; tag < 2 && rank == 1; tag++) MPI_Send(NULL, 0, MPI_INT, 0, tag, WORLD);
    if (rank == 1) raise(SIGSTOP);
    while (rank == 2) {
        MPI_Iprobe(0, 0, WORLD, &number, MPI_STATUS_IGNORE);
        usleep(200);
    }
    MPI_Recv(NULL, 0, MPI_INT, 0, 9, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    static const Test cases[] = {
        TEST(ring),           TEST(wrong_tag),         TEST(sends),          TEST(probes),      TEST(waits),
        TEST(skipped_barrier), TEST(skipped_allreduce), TEST(skipped_ibcast), TEST(partitions),  TEST(skipped_fence),
        TEST(epochs),         TEST(wanted_lock),       TEST(forgotten_lock), TEST(skipped_write), TEST(threads),
        TEST(ring_beside_a_thread), TEST(skipped_iwrite), TEST(mixed)};
    int provided, i = 0;
    while (i < COUNT(cases) && strcmp(cases[i].name, argv[1])) i++;
    CHECK(i < COUNT(cases));
    mended = argc > 2;
    MPI_Init_thread(NULL, NULL, cases[i].run == threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    cases[i].run();
    return MPI_Finalize();
}
