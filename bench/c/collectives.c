/* Every collective, on doubles. The size is that of a rank's largest buffer; a block is at least one double.
 * Calls run back to back, and the root moves on each time so that they cannot simply stream one way. */
#include <stdlib.h>

#include "mpi_bench.h"

#define WORLD MPI_COMM_WORLD
#define D MPI_DOUBLE

static const double UNTOUCHED = -1;

typedef struct Collective Collective;
typedef struct {
    const Collective *collective;
    double *out, *in;
    int root, whole, block, blocks;
    int *counts, *starts, *byte_starts, neighbours[2];
    MPI_Aint wide_starts[2];
    MPI_Datatype *types;
    MPI_Comm ring;
} Call;

typedef enum { WHOLE, BLOCK_PER_RANK, BLOCK_PER_NEIGHBOUR } Split;
struct Collective {
    void (*call)(Call *);
    /* What element `i` of the receive buffer must hold afterwards. */
    double (*expected)(const Call *, int i);
    Split split;
};

static double value(int owner, int i) { return (double)i * ranks + owner; }

static double sum_below(int end, int i) {
    double sum = 0;
    for (int owner = 0; owner < end; owner++) sum += value(owner, i);
    return sum;
}

#define EXPECT(name, expression) \
    static double name(const Call *c __attribute__((unused)), int i __attribute__((unused))) { return expression; }
EXPECT(nothing, UNTOUCHED)
EXPECT(roots_data, rank == c->root ? UNTOUCHED : value(c->root, i))
EXPECT(all_gathered, value(i / c->block, i % c->block))
EXPECT(gathered, rank == c->root ? all_gathered(c, i) : UNTOUCHED)
EXPECT(scattered, i < c->block ? value(c->root, rank * c->block + i) : UNTOUCHED)
EXPECT(transposed, value(i / c->block, rank * c->block + i % c->block))
EXPECT(all_reduced, sum_below(ranks, i))
EXPECT(reduced, rank == c->root ? all_reduced(c, i) : UNTOUCHED)
EXPECT(reduced_block, i < c->block ? all_reduced(c, rank * c->block + i) : UNTOUCHED)
EXPECT(inclusive_sum, sum_below(rank + 1, i))
EXPECT(exclusive_sum, rank ? sum_below(rank, i) : c->in[i])
EXPECT(neighbours_first, value(c->neighbours[i / c->block], i % c->block))
EXPECT(neighbours_facing, value(c->neighbours[i / c->block], (c->blocks - 1 - i / c->block) * c->block + i % c->block))

#define EACH(X)                                                                                               \
    X(barrier, WHOLE, nothing, MPI_Barrier(WORLD))                                                            \
    X(bcast, WHOLE, roots_data, MPI_Bcast(rank == c->root ? c->out : c->in, c->whole, D, c->root, WORLD))     \
    X(gather, BLOCK_PER_RANK, gathered, MPI_Gather(c->out, c->block, D, c->in, c->block, D, c->root, WORLD))  \
    X(gatherv, BLOCK_PER_RANK, gathered,                                                                      \
      MPI_Gatherv(c->out, c->block, D, c->in, c->counts, c->starts, D, c->root, WORLD))                       \
    X(scatter, BLOCK_PER_RANK, scattered, MPI_Scatter(c->out, c->block, D, c->in, c->block, D, c->root, WORLD)) \
    X(scatterv, BLOCK_PER_RANK, scattered,                                                                    \
      MPI_Scatterv(c->out, c->counts, c->starts, D, c->in, c->block, D, c->root, WORLD))                      \
    X(allgather, BLOCK_PER_RANK, all_gathered, MPI_Allgather(c->out, c->block, D, c->in, c->block, D, WORLD)) \
    X(allgatherv, BLOCK_PER_RANK, all_gathered,                                                               \
      MPI_Allgatherv(c->out, c->block, D, c->in, c->counts, c->starts, D, WORLD))                             \
    X(alltoall, BLOCK_PER_RANK, transposed, MPI_Alltoall(c->out, c->block, D, c->in, c->block, D, WORLD))     \
    X(alltoallv, BLOCK_PER_RANK, transposed,                                                                  \
      MPI_Alltoallv(c->out, c->counts, c->starts, D, c->in, c->counts, c->starts, D, WORLD))                  \
    X(alltoallw, BLOCK_PER_RANK, transposed,                                                                  \
      MPI_Alltoallw(c->out, c->counts, c->byte_starts, c->types, c->in, c->counts, c->byte_starts, c->types,  \
                    WORLD))                                                                                   \
    X(reduce, WHOLE, reduced, MPI_Reduce(c->out, c->in, c->whole, D, MPI_SUM, c->root, WORLD))                \
    X(allreduce, WHOLE, all_reduced, MPI_Allreduce(c->out, c->in, c->whole, D, MPI_SUM, WORLD))               \
    X(reduce_scatter, BLOCK_PER_RANK, reduced_block,                                                          \
      MPI_Reduce_scatter(c->out, c->in, c->counts, D, MPI_SUM, WORLD))                                        \
    X(reduce_scatter_block, BLOCK_PER_RANK, reduced_block,                                                    \
      MPI_Reduce_scatter_block(c->out, c->in, c->block, D, MPI_SUM, WORLD))                                   \
    X(scan, WHOLE, inclusive_sum, MPI_Scan(c->out, c->in, c->whole, D, MPI_SUM, WORLD))                       \
    X(exscan, WHOLE, exclusive_sum, MPI_Exscan(c->out, c->in, c->whole, D, MPI_SUM, WORLD))                   \
    X(neighbor_allgather, BLOCK_PER_NEIGHBOUR, neighbours_first,                                              \
      MPI_Neighbor_allgather(c->out, c->block, D, c->in, c->block, D, c->ring))                               \
    X(neighbor_allgatherv, BLOCK_PER_NEIGHBOUR, neighbours_first,                                             \
      MPI_Neighbor_allgatherv(c->out, c->block, D, c->in, c->counts, c->starts, D, c->ring))                  \
    X(neighbor_alltoall, BLOCK_PER_NEIGHBOUR, neighbours_facing,                                              \
      MPI_Neighbor_alltoall(c->out, c->block, D, c->in, c->block, D, c->ring))                                \
    X(neighbor_alltoallv, BLOCK_PER_NEIGHBOUR, neighbours_facing,                                             \
      MPI_Neighbor_alltoallv(c->out, c->counts, c->starts, D, c->in, c->counts, c->starts, D, c->ring))       \
    X(neighbor_alltoallw, BLOCK_PER_NEIGHBOUR, neighbours_facing,                                             \
      MPI_Neighbor_alltoallw(c->out, c->counts, c->wide_starts, c->types, c->in, c->counts, c->wide_starts,   \
                             c->types, c->ring))

#define DEFINE(name, split, expected, statement)                        \
    static void call_##name(Call *c __attribute__((unused))) { statement; } \
    static const Collective name = {call_##name, expected, split};
EACH(DEFINE)

static void step(void *state) {
    Call *c = state;
    if (++c->root == ranks) c->root = 0;
    c->collective->call(c);
}

static void validated_step(void *state) {
    Call *c = state;
    for (int i = 0; i < c->whole; i++) c->in[i] = UNTOUCHED;
    step(c);
    for (int i = 0; i < c->whole; i++)
        if (c->in[i] != c->collective->expected(c, i))
            fail("validation failed: element %d is %g, not %g", i, c->in[i], c->collective->expected(c, i));
}

static int neighbour_count(void) { return ranks > 2 ? 2 : 1; }

/* Made once: with more ranks than cores, some MPIs take longer over this than over a whole case. */
static MPI_Comm ring_of(const int *neighbours) {
    static bool made;
    static MPI_Comm ring;
    if (!made)
        MPI_Dist_graph_create_adjacent(WORLD, neighbour_count(), neighbours, (int[]){1, 1}, neighbour_count(),
                                       neighbours, (int[]){1, 1}, MPI_INFO_NULL, 0, &ring);
    made = true;
    return ring;
}

static void lay_out_blocks(Call *c, size_t bytes) {
    Split split = c->collective->split;
    c->blocks = split == WHOLE ? 1 : split == BLOCK_PER_RANK ? ranks : neighbour_count();
    c->block = bytes / sizeof(double) / c->blocks;
    c->block += c->block == 0;
    c->whole = c->block * c->blocks;
    c->counts = allocate(3 * c->blocks * sizeof(int));
    c->starts = c->counts + c->blocks;
    c->byte_starts = c->starts + c->blocks;
    c->types = allocate(c->blocks * sizeof(MPI_Datatype));
    for (int i = 0; i < c->blocks; i++) {
        c->counts[i] = c->block;
        c->starts[i] = i * c->block;
        c->byte_starts[i] = c->starts[i] * sizeof(double);
        c->types[i] = D;
    }
    c->wide_starts[1] = c->block * sizeof(double);
    if (split == BLOCK_PER_NEIGHBOUR) c->ring = ring_of(c->neighbours);
}

static double run(const Case *asked) {
    Call c = {.collective = asked->benchmark->detail, .neighbours = {(rank + ranks - 1) % ranks, (rank + 1) % ranks}};
    lay_out_blocks(&c, asked->size);
    c.out = take_buffer(asked, c.whole * sizeof(double));
    c.in = take_buffer(asked, c.whole * sizeof(double));
    for (int i = 0; i < c.whole && options.validate; i++) c.out[i] = value(rank, i);
    double seconds = time_steps(options.validate ? validated_step : step, &c);
    give_buffer(asked, c.out);
    give_buffer(asked, c.in);
    free(c.counts);
    free(c.types);
    return seconds;
}

#define LIST(name, split, expected, statement) {#name, LATENCY, "8-16M", run, &name},
const Benchmark COLLECTIVES[] = {EACH(LIST){0}};
