/* Every collective through C, blocking, nonblocking and persistent; with LARGE, the large-count forms. */
#include "check.h"

#ifdef LARGE
typedef MPI_Count count_t;
typedef MPI_Aint displ_t;
#define WIDE(name) name##_c
#else
typedef int count_t, displ_t;
#define WIDE(name) name
#endif

#define MOST 16 /* ranks */
#define EACH(i, n) for (int i = 0; i < (n); i++)
/* What a rank passes for arguments that do not matter there. */
#define UNUSED NULL, -1, MPI_DATATYPE_NULL
#define UNUSED_V NULL, NULL, NULL, MPI_DATATYPE_NULL

static enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS } form;
static int out[4 * MOST], in[4 * MOST];
static MPI_Request request;
static count_t ones[MOST];
static displ_t backwards[MOST], backwards_bytes[MOST];
static MPI_Datatype ints[MOST];

static void complete(void) {
    if (form == PERSISTENT)
        MPI_Start(&request);
    if (form != BLOCKING)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == PERSISTENT)
        MPI_Request_free(&request);
}

/* Runs with out[i] = 100 * rank + i. `in` starts as -1, or after in_place() as a copy of `out`. */
#define RUN(Name, Iname, ...)                                                       \
    (prepare(),                                                                     \
     form == BLOCKING      ? WIDE(MPI_##Name)(__VA_ARGS__)                          \
     : form == NONBLOCKING ? WIDE(MPI_##Iname)(__VA_ARGS__, &request)               \
                           : WIDE(MPI_##Name##_init)(__VA_ARGS__, MPI_INFO_NULL, &request), \
     complete())

static void prepare(void) {
    EACH(i, 4 * MOST) out[i] = 100 * rank + i, in[i] = -1;
}

static void *in_place(void) {
    memcpy(in, out, sizeof in);
    return MPI_IN_PLACE;
}

static int sum(int n, int element) {
    return 50 * n * (n - 1) + n * element;
}

static void rooted(int root) {
    RUN(Bcast, Ibcast, out, 2, MPI_INT, root, WORLD);
    CHECK(out[1] == 100 * root + 1 && out[2] == 100 * rank + 2);
    if (rank != root) {
        RUN(Gather, Igather, out, 2, MPI_INT, UNUSED, root, WORLD);
        RUN(Gatherv, Igatherv, out, 1, MPI_INT, UNUSED_V, root, WORLD);
        RUN(Scatter, Iscatter, UNUSED, in, 2, MPI_INT, root, WORLD);
        CHECK(in[1] == 100 * root + 2 * rank + 1 && in[2] == -1);
        RUN(Scatterv, Iscatterv, UNUSED_V, in, 1, MPI_INT, root, WORLD);
        CHECK(in[0] == 100 * root + ranks - 1 - rank);
        RUN(Reduce, Ireduce, out, NULL, 2, MPI_INT, MPI_SUM, root, WORLD);
        return;
    }
    RUN(Gather, Igather, out, 2, MPI_INT, in, 2, MPI_INT, root, WORLD);
    EACH(r, ranks) CHECK(in[2 * r + 1] == 100 * r + 1);
    RUN(Gatherv, Igatherv, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, in, ones, backwards, MPI_INT, root, WORLD);
    EACH(r, ranks) CHECK(in[ranks - 1 - r] == (r == root ? -1 : 100 * r));
    RUN(Scatter, Iscatter, out, 2, MPI_INT, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, root, WORLD);
    RUN(Scatterv, Iscatterv, out, ones, backwards, MPI_INT, in, 1, MPI_INT, root, WORLD);
    CHECK(in[0] == 100 * root + ranks - 1 - rank);
    RUN(Reduce, Ireduce, in_place(), in, 2, MPI_INT, MPI_SUM, root, WORLD);
    CHECK(in[1] == sum(ranks, 1));
}

static void exchanges(void) {
    RUN(Allgather, Iallgather, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    EACH(r, ranks) CHECK(in[2 * r + 1] == 100 * r + 1);
    RUN(Allgather, Iallgather, in_place(), -1, MPI_DATATYPE_NULL, in, 1, MPI_INT, WORLD);
    EACH(r, ranks) CHECK(in[r] == 101 * r);
    RUN(Allgatherv, Iallgatherv, out, 1, MPI_INT, in, ones, backwards, MPI_INT, WORLD);
    EACH(r, ranks) CHECK(in[ranks - 1 - r] == 100 * r);
    RUN(Alltoall, Ialltoall, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    EACH(r, ranks) CHECK(in[2 * r] == 100 * r + 2 * rank);
    RUN(Alltoallv, Ialltoallv, in_place(), NULL, NULL, MPI_DATATYPE_NULL, in, ones, backwards, MPI_INT, WORLD);
    EACH(r, ranks) CHECK(in[ranks - 1 - r] == 100 * r + ranks - 1 - rank);
    RUN(Alltoallw, Ialltoallw, out, ones, backwards_bytes, ints, in, ones, backwards_bytes, ints, WORLD);
    EACH(r, ranks) CHECK(in[ranks - 1 - r] == 100 * r + ranks - 1 - rank);
}

static MPI_Datatype spaced;

/* Not commutative. */
static void keep_left(void *left, void *right, count_t *count, MPI_Datatype *type) {
    CHECK(*type == spaced);
    EACH(i, *count) ((int *)right)[2 * i] = ((int *)left)[2 * i];
}

static void reductions(void) {
    RUN(Allreduce, Iallreduce, out, in, 3, MPI_INT, MPI_SUM, WORLD);
    CHECK(in[2] == sum(ranks, 2) && in[3] == -1);
    RUN(Reduce_scatter_block, Ireduce_scatter_block, out, in, 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(in[1] == sum(ranks, 2 * rank + 1) && in[2] == -1);
    RUN(Reduce_scatter, Ireduce_scatter, in_place(), in, ones, MPI_INT, MPI_SUM, WORLD);
    CHECK(in[0] == sum(ranks, rank));
    RUN(Scan, Iscan, out, in, 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(in[1] == sum(rank + 1, 1));
    RUN(Exscan, Iexscan, out, in, 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(rank == 0 || in[1] == sum(rank, 1));

    MPI_Op op;
    MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
    MPI_Type_commit(&spaced);
    WIDE(MPI_Op_create)(keep_left, 0, &op);
    RUN(Allreduce, Iallreduce, out, in, 2, spaced, op, WORLD);
    CHECK(in[0] == 0 && in[1] == -1 && in[2] == 2);
    WIDE(MPI_Reduce_local)(out, in, 2, spaced, op);
    CHECK(in[1] == -1 && in[2] == out[2]);
    MPI_Op_free(&op);
    MPI_Type_free(&spaced);
}

/* `line` gives each rank the one before it and the one after it, around a ring. */
static void neighbours(MPI_Comm line) {
    int before = 100 * ((rank + ranks - 1) % ranks), after = 100 * ((rank + 1) % ranks);
    displ_t swapped[2] = {1, 0};
    count_t two_ones[2] = {1, 1};
    MPI_Aint bytes[2] = {0, 8};
    RUN(Neighbor_allgather, Ineighbor_allgather, out, 1, MPI_INT, in, 1, MPI_INT, line);
    CHECK(in[0] == before && in[1] == after);
    RUN(Neighbor_allgatherv, Ineighbor_allgatherv, out, 1, MPI_INT, in, two_ones, swapped, MPI_INT, line);
    CHECK(in[1] == before && in[0] == after);
    RUN(Neighbor_alltoall, Ineighbor_alltoall, out, 1, MPI_INT, in, 1, MPI_INT, line);
    CHECK(in[0] == before + 1 && in[1] == after);
    RUN(Neighbor_alltoallv, Ineighbor_alltoallv, out, two_ones, swapped, MPI_INT, in, two_ones, swapped, MPI_INT, line);
    CHECK(in[1] == before && in[0] == after + 1);
    RUN(Neighbor_alltoallw, Ineighbor_alltoallw, out, two_ones, bytes, ints, in, two_ones, bytes, ints, line);
    CHECK(in[0] == before + 2 && in[1] == -1 && in[2] == after);
    MPI_Comm_free(&line);
}

static void topologies(void) {
    int ring[2] = {(rank + ranks - 1) % ranks, (rank + 1) % ranks}, found[2], periodic = 1, kind;
    MPI_Comm line;
    MPI_Cart_create(WORLD, 1, &ranks, &periodic, 0, &line);
    MPI_Cart_shift(line, 0, 1, &found[0], &found[1]);
    MPI_Topo_test(line, &kind);
    CHECK(kind == MPI_CART && found[0] == ring[0] && found[1] == ring[1]);
    neighbours(line);
    MPI_Dist_graph_create_adjacent(WORLD, 2, ring, MPI_UNWEIGHTED, 2, ring, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &line);
    MPI_Dist_graph_neighbors_count(line, &found[0], &found[1], &kind);
    CHECK(!kind && found[0] == 2 && found[1] == 2);
    neighbours(line);
}

/* Rank 0 faces all the others. */
static void between_groups(void) {
    MPI_Comm half, inter, copy;
    MPI_Comm_split(WORLD, rank > 0, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 0, 3, &inter);
    MPI_Comm_idup(inter, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    RUN(Bcast, Ibcast, out, 1, MPI_INT, rank == 0 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, copy);
    CHECK(out[0] == (rank == 0 ? 200 : 100 * rank));
    if (rank == 0) {
        RUN(Gather, Igather, UNUSED, in, 1, MPI_INT, MPI_ROOT, copy);
        EACH(r, ranks - 1) CHECK(in[r] == 100 * (r + 1));
    } else {
        RUN(Gather, Igather, out, 1, MPI_INT, UNUSED, 0, copy);
    }
    RUN(Allreduce, Iallreduce, out, in, 1, MPI_INT, MPI_SUM, copy);
    CHECK(in[0] == (rank == 0 ? sum(ranks, 0) : 0));
    MPI_Comm_free(&copy);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks >= 3 && ranks <= MOST);
    EACH(r, ranks) ones[r] = 1, ints[r] = MPI_INT, backwards[r] = ranks - 1 - r, backwards_bytes[r] = 4 * backwards[r];
    for (form = BLOCKING; form < FORMS; form++) {
        rooted(ranks - 1);
        exchanges();
        reductions();
        topologies();
        between_groups();
    }
    return MPI_Finalize();
}
