/* Collectives between real processes: seeded mixes of calls, ranks that lag, and counts that disagree. */
#include "check.h"

#define WORD MPI_UINT64_T
static const uint64_t UNTOUCHED = 0x5555555555555555u;

typedef enum {
    BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV,
    REDUCE, ALLREDUCE, SCAN, EXSCAN, REDUCE_SCATTER, BARRIER, KINDS
} Kind;

/* One call. Words lie `gap` apart, and blocks `longest` words apart. */
typedef struct {
    Kind kind;
    int me, size, root, longest, gap;
    bool ordered;
    uint64_t seed, *out, *in, *expected;
    int *counts, *starts;
    size_t words;
    MPI_Request request;
} Call;

static uint64_t word_of(const Call *c, int from, int to, int i) { return mix(c->seed + from * 1009 + to) + i * 0x10001u; }

/* The same both ways, and a third of the uneven ones are empty. */
static int length(const Call *c, int from, int to) {
    bool uneven = c->kind == GATHERV || c->kind == SCATTERV || c->kind == ALLGATHERV || c->kind == ALLTOALLV ||
                  c->kind == REDUCE_SCATTER;
    int drawn = mix(c->seed + from + to + from * to) % (c->longest * 3 / 2 + 1) - c->longest / 2;
    return !uneven ? c->longest : drawn < 0 ? 0 : drawn;
}

/* Composes maps x -> ax + b, which is associative but not commutative. */
static uint64_t composed(uint64_t left, uint64_t right) {
    uint32_t a = left >> 32 | 1, b = left, c = right >> 32 | 1, d = right;
    return (uint64_t)(a * c) << 32 | (uint32_t)(b * c + d);
}

static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(*type, &lower, &extent);
    uint64_t *a = left, *b = right;
    for (int i = 0; i < *count; i++, a += extent / 8, b += extent / 8) *b = composed(*a, *b);
}

static void put(const Call *c, uint64_t *buffer, size_t start, int from, int to, int count) {
    for (int i = 0; i < count; i++) buffer[(start + i) * c->gap] = word_of(c, from, to, i);
}

static void expect_sum(Call *c, int below, int to, int count) {
    for (int i = 0; i < count && below > 0; i++) {
        uint64_t sum = word_of(c, 0, to, i);
        for (int from = 1; from < below; from++)
            sum = c->ordered ? composed(sum, word_of(c, from, to, i)) : sum + word_of(c, from, to, i);
        c->expected[i * c->gap] = sum;
    }
}

static void lay_out(Call *c) {
    int me = c->me, root = c->root, mine = length(c, me, me);
    bool is_vector = c->kind == BCAST || (c->kind >= REDUCE && c->kind != REDUCE_SCATTER);
    c->words = (size_t)c->longest * (is_vector ? 1 : c->size) * c->gap + 1;
    c->out = allocate(3 * c->words * 8);
    c->in = c->out + c->words;
    c->expected = c->in + c->words;
    for (size_t i = 0; i < 3 * c->words; i++) c->out[i] = UNTOUCHED;
    c->counts = allocate(2 * c->size * sizeof(int));
    c->starts = c->counts + c->size;
    for (int peer = 0, packed = 0; peer < c->size; packed += c->counts[peer++]) {
        int count = c->counts[peer] = length(c, c->kind == ALLTOALLV ? me : peer, peer);
        int start = c->starts[peer] = peer * c->longest;
        if (c->kind == ALLTOALL || c->kind == ALLTOALLV) {
            put(c, c->out, start, me, peer, count);
            put(c, c->expected, start, peer, me, count);
        }
        if (c->kind == ALLGATHER || c->kind == ALLGATHERV || ((c->kind == GATHER || c->kind == GATHERV) && me == root))
            put(c, c->expected, start, peer, 0, count);
        if (c->kind == SCATTER || c->kind == SCATTERV) put(c, c->out, start, root, peer, count);
        if (c->kind == REDUCE_SCATTER) put(c, c->out, packed, me, peer, count);
    }
    switch (c->kind) {
    case BCAST: put(c, c->in, 0, me, 0, mine); put(c, c->expected, 0, root, 0, mine); break;
    case SCATTER: case SCATTERV: put(c, c->expected, 0, root, me, mine); break;
    case REDUCE_SCATTER: expect_sum(c, c->size, me, mine); break;
    case ALLTOALL: case ALLTOALLV: case BARRIER: break;
    default: put(c, c->out, 0, me, 0, mine);
    }
    if (c->kind == ALLREDUCE || (c->kind == REDUCE && me == root)) expect_sum(c, c->size, 0, mine);
    if (c->kind == SCAN || c->kind == EXSCAN) expect_sum(c, me + (c->kind == SCAN), 0, mine);
}

/* The datatype and the operation are freed while a nonblocking call still needs them. */
static void begin(Call *c, MPI_Comm comm, bool blocks) {
    MPI_Datatype t;
    MPI_Type_create_resized(WORD, 0, 8 * c->gap, &t);
    MPI_Type_commit(&t);
    MPI_Op op = MPI_SUM;
    if (c->ordered) MPI_Op_create(compose, 0, &op);
    int n = length(c, c->me, c->me), root = c->root, *counts = c->counts, *starts = c->starts;
    void *out = c->out, *in = c->in;
    c->request = MPI_REQUEST_NULL;
#define CALL(kind, blocking, nonblocking, ...) \
    case kind: blocks ? MPI_##blocking(__VA_ARGS__) : MPI_##nonblocking(__VA_ARGS__, &c->request); break;
    switch (c->kind) {
        CALL(BCAST, Bcast, Ibcast, in, n, t, root, comm)
        CALL(GATHER, Gather, Igather, out, n, t, in, n, t, root, comm)
        CALL(GATHERV, Gatherv, Igatherv, out, n, t, in, counts, starts, t, root, comm)
        CALL(SCATTER, Scatter, Iscatter, out, n, t, in, n, t, root, comm)
        CALL(SCATTERV, Scatterv, Iscatterv, out, counts, starts, t, in, n, t, root, comm)
        CALL(ALLGATHER, Allgather, Iallgather, out, n, t, in, n, t, comm)
        CALL(ALLGATHERV, Allgatherv, Iallgatherv, out, n, t, in, counts, starts, t, comm)
        CALL(ALLTOALL, Alltoall, Ialltoall, out, n, t, in, n, t, comm)
        CALL(ALLTOALLV, Alltoallv, Ialltoallv, out, counts, starts, t, in, counts, starts, t, comm)
        CALL(REDUCE, Reduce, Ireduce, out, in, n, t, op, root, comm)
        CALL(ALLREDUCE, Allreduce, Iallreduce, out, in, n, t, op, comm)
        CALL(SCAN, Scan, Iscan, out, in, n, t, op, comm)
        CALL(EXSCAN, Exscan, Iexscan, out, in, n, t, op, comm)
        CALL(REDUCE_SCATTER, Reduce_scatter, Ireduce_scatter, out, in, counts, t, op, comm)
    default: blocks ? MPI_Barrier(comm) : MPI_Ibarrier(comm, &c->request);
    }
    if (c->ordered) MPI_Op_free(&op);
    MPI_Type_free(&t);
}

static void finish(Call *c) {
    MPI_Wait(&c->request, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < c->words; i++)
        if (c->in[i] != c->expected[i])
            FAIL("word %zu is wrong: call %d of %d words, root %d of %d, gap %d", i, c->kind, c->longest, c->root, c->size, c->gap);
    free(c->out);
    free(c->counts);
}

/* Up to three calls are under way at once. Among few ranks each is made four times,
 * since a repeated call takes a shorter path. */
static void mix_calls(MPI_Comm comm, uint64_t seed, int calls, int scale) {
    Call open[3];
    int count = 0;
    for (int i = 0; i < calls; i++) {
        Call c = {.kind = (seed + i * 7) % KINDS, .seed = mix(seed + i)};
        uint64_t ours = c.seed, mine = c.seed + rank;
        MPI_Comm_rank(comm, &c.me);
        MPI_Comm_size(comm, &c.size);
        c.root = random_below(&ours, c.size);
        c.longest = random_below(&ours, 2 << random_below(&ours, scale));
        c.ordered = random_below(&ours, 3) == 0;
        c.gap = 1 + (random_below(c.kind >= REDUCE ? &ours : &mine, 4) == 0);
        for (int again = 0; again < (c.size > 16 ? 1 : 4); again++) {
            open[count] = c;
            lay_out(&open[count]);
            /* Long enough for the others to fall asleep. */
            if (random_below(&mine, 80 * c.size) == 0) usleep(4000);
            bool blocks = random_below(&ours, 3);
            begin(&open[count++], comm, blocks);
            while (count == COUNT(open) || (blocks && count)) finish(&open[--count]);
        }
    }
    while (count) finish(&open[--count]);
}

static void mixed_calls(void) {
    mix_calls(WORLD, 1, sampled() ? 30 : 150, 13);
    mix_calls(WORLD, 2, sampled() ? 0 : 30, 18);
}

static void each_kind(void) { mix_calls(WORLD, 3, KINDS, 8); }

/* Shared memory passes from freed communicators to new ones of other sizes, and runs out. */
static void changing_communicators(void) {
    MPI_Comm comms[40];
    for (int i = 0; i < 2 * COUNT(comms); i++) {
        MPI_Comm *comm = &comms[i % COUNT(comms)];
        if (i >= COUNT(comms)) MPI_Comm_free(comm);
        MPI_Comm_split(WORLD, (rank + i) % ranks / (2 + i % 2), i % 3 ? rank : -rank, comm);
        mix_calls(*comm, i, 4, 11);
    }
    for (int i = 0; i < COUNT(comms); i++) MPI_Comm_free(&comms[i]);
}

/* Writers fill all the room that they have while one reader lags. */
static void running_ahead(void) {
    for (int words = 1; words <= 4096; words *= 16) {
        uint64_t *data = allocate(8 * words);
        if (rank == ranks - 1) usleep(20000);
        for (int i = 0; i < 1500; i++) {
            if (rank == 0) fill(data, 8 * words, i);
            MPI_Bcast(data, words, WORD, 0, WORLD);
            CHECK_FILLED(data, 8 * words, i);
        }
        free(data);
    }
}

static void huge_results(void) {
    Call c = {.me = rank, .size = ranks, .gap = 1, .seed = 5};
    for (int i = 0; i < 4; i++) {
        c.kind = (Kind[]){BCAST, ALLREDUCE, ALLGATHER, ALLTOALL}[i];
        c.longest = (i < 2 ? 1 : 1.0 / ranks) * 1200001;
        lay_out(&c);
        begin(&c, WORLD, true);
        finish(&c);
    }
}

/* Sums of these depend on their order. Rank 0 prints a digest, for comparing runs. */
static void same_bits(void) {
    uint64_t digest = 0, state = rank + 1;
    for (int count = 1; count < 200000; count *= 7) {
        double *mine = allocate(8 * count), *sum = allocate(8 * count), *first = allocate(8 * count);
        for (int i = 0; i < count; i++) mine[i] = (double)random_below(&state, -1) / (1 + random_below(&state, 1 << 30));
        for (int turn = 0; turn < 4; turn++) {
            if (rank == (turn + getpid()) % ranks) usleep(500);
            MPI_Allreduce(mine, sum, count, MPI_DOUBLE, MPI_SUM, WORLD);
            if (turn == 0) MPI_Bcast(memcpy(first, sum, 8 * count), count, MPI_DOUBLE, 0, WORLD);
            CHECK(!memcmp(first, sum, 8 * count));
        }
        for (int i = 0; i < count; i++) digest = mix(digest + ((uint64_t *)sum)[i]);
        free(mine), free(sum), free(first);
    }
    if (rank == 0) printf("digest %llx\n", (unsigned long long)digest);
}

/* A buffer that is too short gets an error and nothing past its end, and later calls are unharmed. */
static void short_buffers(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int sent = 2; sent < 30000; sent *= 11) {
        int room = sent / 3 + 1, last = ranks - 1;
        uint64_t *out = filled(8 * sent, 1), *in = allocate(8 * sent * ranks);
        for (int again = 0; again < 3; again++) {
            MPI_Gather(out, room, WORD, in, room, WORD, 0, comm);
            MPI_Bcast(in, room, WORD, 0, comm);
        }
        CHECK_ERROR(MPI_Gather(out, rank == last ? sent : room, WORD, in, room, WORD, 0, comm),
                    rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        CHECK_EQUAL(in[room * ranks], 0);
        memset(in, 0, 8 * sent * ranks);
        CHECK_ERROR(MPI_Bcast(rank == last ? in : out, rank == last ? room : sent, WORD, 0, comm),
                    rank == last ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        CHECK_EQUAL(in[room], 0);
        mix_calls(comm, sent, 5, 10);
        free(out), free(in);
    }
    CHECK_ERROR(MPI_Bcast(&rank, 1, MPI_INT, ranks, comm), MPI_ERR_ROOT);
    MPI_Comm_free(&comm);
}

/* A periodic grid, on which a rank can be its own neighbour or have one neighbour twice. */
static void halos(void) {
    int extents[3] = {0}, periodic[] = {1, 1, 1};
    MPI_Comm grid;
    MPI_Dims_create(ranks, 3, extents);
    MPI_Cart_create(WORLD, 3, extents, periodic, 0, &grid);
    for (size_t bytes = 8; bytes < 400000; bytes *= 6) {
        char *out = allocate(6 * bytes), *in = allocate(6 * bytes);
        for (int side = 0; side < 6; side++) fill(out + side * bytes, bytes, 6 * rank + side);
        for (int gathers = 0; gathers < 2; gathers++) {
            (gathers ? MPI_Neighbor_allgather : MPI_Neighbor_alltoall)(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, grid);
            for (int side = 0, neighbours[2]; side < 6; side++) {
                MPI_Cart_shift(grid, side / 2, 1, &neighbours[0], &neighbours[1]);
                CHECK_FILLED(in + side * bytes, bytes, 6 * neighbours[side % 2] + (gathers ? 0 : side ^ 1));
            }
        }
        free(out), free(in);
    }
    MPI_Comm_free(&grid);
}

TESTS(TEST(mixed_calls), TEST(each_kind), TEST(changing_communicators), TEST(running_ahead), TEST(huge_results),
      TEST(same_bits), TEST(short_buffers), TEST(halos))
