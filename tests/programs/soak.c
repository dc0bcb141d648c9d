/* Random operations with checked data, for WEFT_TEST_SECONDS, after which nothing may have grown. Meanwhile rank 0
 * runs the shell command in WEFT_TEST_OUTAGE again and again, with the ranks' process ids as its arguments. */
#include "process.h"
#include "traffic.h"

#include <malloc.h>
#include <poll.h>

enum { WORDS = 20000 };

static void collectives(MPI_Comm comm, uint64_t *seed) {
    int words = 1 + random_below(seed, 1 << random_below(seed, 15)), root = random_below(seed, ranks);
    uint64_t *mine = allocate(8 * words * ranks), *all = allocate(8 * words * ranks);
    if (rank == root) fill(all, 8 * words, *seed);
    MPI_Bcast(all, words, MPI_UINT64_T, root, comm);
    CHECK_FILLED(all, 8 * words, *seed);

    for (int i = 0; i < words; i++) mine[i] = i + rank;
    MPI_Request sum;
    MPI_Iallreduce(mine, all, words, MPI_UINT64_T, MPI_SUM, comm, &sum);
    MPI_Wait(&sum, MPI_STATUS_IGNORE);
    for (int i = 0; i < words; i++) CHECK_EQUAL(all[i], i * ranks + ranks * (ranks - 1) / 2);

    for (int to = 0; to < ranks; to++) fill(mine + to * words, 8 * words, rank * ranks + to);
    MPI_Alltoall(mine, words, MPI_UINT64_T, all, words, MPI_UINT64_T, comm);
    for (int from = 0; from < ranks; from++) CHECK_FILLED(all + from * words, 8 * words, from * ranks + rank);
    free(mine);
    free(all);
}

/* Each rank fills the next one's window but for its first word, which they all count in. */
static void one_sided(MPI_Comm comm, uint64_t *seed) {
    int words = 1 + random_below(seed, WORDS), next = (rank + 1) % ranks;
    uint64_t *own = allocate(8 * (words + 1)), *memory = own, *data = filled(8 * words, words + next), old;
    MPI_Win win;
    if (random_below(seed, 2)) MPI_Win_allocate(8 * (words + 1), 8, MPI_INFO_NULL, comm, &memory, &win);
    else MPI_Win_create(memory, 8 * (words + 1), 8, MPI_INFO_NULL, comm, &win);
    memory[0] = 0;
    MPI_Barrier(comm);
    MPI_Win_lock_all(0, win);
    MPI_Put(data, words, MPI_UINT64_T, next, 1, words, MPI_UINT64_T, win);
    for (int target = 0; target < ranks; target++) {
        MPI_Fetch_and_op(&(uint64_t){1}, &old, MPI_UINT64_T, target, 0, MPI_SUM, win);
        MPI_Win_flush(target, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(comm);
    CHECK_EQUAL(memory[0], ranks);
    CHECK_FILLED(memory + 1, 8 * words, words + rank);
    MPI_Win_free(&win);
    free(own);
    free(data);
}

static void one_round(uint64_t seed) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    random_traffic(comm, seed, 0, true);
    for (int i = 0; i < 3; i++) collectives(comm, &seed);
    one_sided(comm, &seed);
    MPI_Comm_free(&comm);
}

typedef struct {
    long long heap_kib, shared_kib, pinned_kib, descriptors;
} Holdings;

static Holdings holdings(void) {
    struct mallinfo2 heap = mallinfo2();
    return (Holdings){(heap.uordblks + heap.hblkhd) >> 10, field_of("/proc/self/status", "RssShmem:", 10),
                      field_of("/proc/self/status", "VmPin:", 10), descriptors_like("")};
}

/* Returns how many rounds it took. */
static int soak(double seconds, const char *outage, uint64_t first_seed) {
    FILE *command = NULL;
    int rounds = 0, is_over = 0;
    for (double end = MPI_Wtime() + seconds; !is_over; MPI_Bcast(&is_over, 1, MPI_INT, 0, WORLD)) {
        if (rank == 0 && !command) CHECK((command = popen(outage, "r")));
        one_round(first_seed + rounds++);
        if (rank == 0 && poll(&(struct pollfd){fileno(command), POLLIN, 0}, 1, 0) == 1) {
            CHECK_EQUAL(pclose(command), 0);
            command = NULL;
            is_over = MPI_Wtime() > end;
        }
    }
    return rounds;
}

static void nothing_goes_wrong_or_grows(void) {
    /* Pools, rings and caches fill at their own pace, up to their bounds. */
    enum { SLACK_KIB = 24 << 10, SLACK_DESCRIPTORS = 6 };
    int pids[ranks];
    MPI_Allgather(&(int){getpid()}, 1, MPI_INT, pids, 1, MPI_INT, WORLD);
    char outage[4096] = "set --";
    for (int i = 0; i < ranks; i++) sprintf(strchr(outage, 0), " %d", pids[i]);
    snprintf(strchr(outage, 0), 2048, "; %s", getenv("WEFT_TEST_OUTAGE") ?: "sleep 0.1");
    double seconds = atof(getenv("WEFT_TEST_SECONDS") ?: "1");

    soak(seconds / 3, outage, 0);
    Holdings before = holdings();
    int rounds = soak(seconds * 2 / 3, outage, 1 << 20);
    Holdings after = holdings();
    printf("rank %d after %d rounds: heap %+lld KiB, shared %+lld KiB, pinned %+lld KiB, descriptors %+lld\n", rank, rounds,
           after.heap_kib - before.heap_kib, after.shared_kib - before.shared_kib, after.pinned_kib - before.pinned_kib,
           after.descriptors - before.descriptors);
    CHECK_THAT(after.heap_kib, <, before.heap_kib + SLACK_KIB);
    CHECK_THAT(after.shared_kib, <, before.shared_kib + SLACK_KIB);
    CHECK_THAT(after.pinned_kib, <, before.pinned_kib + 2 * SLACK_KIB);
    CHECK_THAT(after.descriptors, <, before.descriptors + SLACK_DESCRIPTORS);
}

/* The same rounds again need nothing new, so here even one small object a round shows. */
static void repeated_rounds_leak_nothing(void) {
    enum { SLACK_KIB = 128 };
    int rounds = getenv("WEFT_TEST_FULL") ? 8000 : 1000;
    long long before = 0;
    for (int round = -rounds / 4; round < rounds; round++) {
        if (round == 0) before = holdings().heap_kib;
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        for (int i = 0; i < 3; i++) collectives(comm, &(uint64_t){3});
        one_sided(comm, &(uint64_t){round & 1});
        MPI_Comm_free(&comm);
    }
    printf("rank %d: heap %+lld KiB\n", rank, holdings().heap_kib - before);
    CHECK_THAT(holdings().heap_kib, <, before + SLACK_KIB);
}

TESTS(TEST(nothing_goes_wrong_or_grows), TEST(repeated_rounds_leak_nothing))
