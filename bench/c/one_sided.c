/* One-sided calls between two ranks, as NAME.WINDOW: each operation on each kind of window. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_bench.h"

typedef enum { CREATED, ALLOCATED, SHARED, DYNAMIC } Flavour;
typedef enum { PUT, GET, STRIDED_PUT, ACCUMULATE, FETCH, SWAP } Operation;
/* With the first three, rank 1 only waits in a collective. */
typedef enum { FLUSH, BURST, LOCK, FENCE, POST } Epoch;

typedef struct {
    Flavour flavour;
    Operation operation;
    Epoch epoch;
} Kind;

typedef struct {
    Kind kind;
    int size, burst;
    /* Where the other rank's memory starts, and how far apart a burst's operations land. */
    MPI_Aint start, spacing;
    long done, one, fetched;
    char *local, *memory;
    MPI_Datatype every_other;
    MPI_Group other;
    MPI_Win win;
} Access;

static inline void operate(Access *a, MPI_Aint at) {
    int target = !rank, longs = a->size / sizeof(long);
    long next = a->done + 1;
    switch (a->kind.operation) {
    case PUT: MPI_Put(a->local, a->size, MPI_BYTE, target, at, a->size, MPI_BYTE, a->win); break;
    case GET: MPI_Get(a->local, a->size, MPI_BYTE, target, at, a->size, MPI_BYTE, a->win); break;
    case STRIDED_PUT: MPI_Put(a->local, longs, MPI_LONG, target, at, 1, a->every_other, a->win); break;
    case ACCUMULATE: MPI_Accumulate(a->local, longs, MPI_LONG, target, at, longs, MPI_LONG, MPI_SUM, a->win); break;
    case FETCH: MPI_Fetch_and_op(&a->one, &a->fetched, MPI_LONG, target, at, MPI_SUM, a->win); break;
    case SWAP:
        MPI_Compare_and_swap(&next, &a->done, &a->fetched, MPI_LONG, target, at, a->win);
        MPI_Win_flush(target, a->win);
    }
}

static void passive_step(void *state) {
    Access *a = state;
    if (rank == 0) {
        if (a->kind.epoch == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, a->win);
        for (int i = 0; i < a->burst; i++) operate(a, a->start + i * a->spacing);
        if (a->kind.epoch == LOCK) MPI_Win_unlock(1, a->win);
        else if (a->kind.operation != SWAP) MPI_Win_flush(1, a->win);
    }
    a->done++;
}

/* Each rank in turn is the origin. */
static void active_step(void *state) {
    Access *a = state;
    for (int origin = 0; origin < 2; origin++) {
        if (a->kind.epoch == POST) (rank == origin ? MPI_Win_start : MPI_Win_post)(a->other, 0, a->win);
        if (rank == origin) operate(a, a->start);
        if (a->kind.epoch == FENCE) MPI_Win_fence(0, a->win);
        else (rank == origin ? MPI_Win_complete : MPI_Win_wait)(a->win);
    }
}

static bool share_a_node(void) {
    MPI_Comm node;
    int size;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &size);
    MPI_Comm_free(&node);
    return size == ranks;
}

static void open_window(Access *a, const Case *c, size_t bytes) {
    Flavour flavour = a->kind.flavour;
    MPI_Aint own_start = 0;
    if (flavour == ALLOCATED) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &a->memory, &a->win);
    else if (flavour == SHARED) MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &a->memory, &a->win);
    else a->memory = take_buffer(c, bytes);
    if (flavour == CREATED) MPI_Win_create(a->memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &a->win);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &a->win);
        MPI_Win_attach(a->win, a->memory, bytes);
        MPI_Get_address(a->memory, &own_start);
    }
    memset(a->memory, 0, bytes);
    if (a->kind.operation == GET) write_pattern(a->memory, a->size, rank);
    MPI_Sendrecv(&own_start, 1, MPI_AINT, !rank, 0, &a->start, 1, MPI_AINT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Both ranks start with the same local bytes. */
static void validate(const Access *a) {
    const long *local = (long *)a->local, *memory = (long *)a->memory;
    Operation operation = a->kind.operation;
    bool right = true;
    if (rank == 0 && operation == GET) check_pattern(a->local, a->size, 1);
    if (rank == 0 && operation >= FETCH) right = a->fetched == a->done - 1;
    if (rank == 1 && operation == PUT) check_pattern(a->memory + (a->burst - 1) * a->spacing, a->size, 7);
    for (size_t i = 0; i < a->size / sizeof(long) && rank == 1; i++) {
        if (operation == STRIDED_PUT) right &= memory[2 * i] == local[i] && memory[2 * i + 1] == 0;
        if (operation == ACCUMULATE) right &= (unsigned long)memory[i] == (unsigned long)local[i] * a->done;
    }
    if (!right) fail("validation failed");
}

static double one_sided(const Case *c) {
    Access a = {.kind = *(const Kind *)c->benchmark->detail, .size = c->size, .one = 1};
    int other = partner(c);
    if (a.kind.flavour == SHARED && !share_a_node()) return NAN;
    a.burst = a.kind.epoch == BURST ? window_for(c) : 1;
    a.spacing = c->size;
    a.local = take_buffer(c, c->size);
    write_pattern(a.local, c->size, 7);
    open_window(&a, c, (a.burst + 1) * c->size + 64);
    MPI_Group both;
    MPI_Comm_group(MPI_COMM_WORLD, &both);
    MPI_Group_incl(both, 1, &other, &a.other);
    MPI_Type_vector(c->size / sizeof(long), 1, 2, MPI_LONG, &a.every_other);
    MPI_Type_commit(&a.every_other);

    bool stays_locked = a.kind.epoch <= BURST && rank == 0, active = a.kind.epoch >= FENCE;
    if (stays_locked) MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, a.win);
    if (a.kind.epoch == FENCE) MPI_Win_fence(0, a.win);
    double seconds = time_steps(active ? active_step : passive_step, &a);
    if (stays_locked) MPI_Win_unlock(1, a.win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (options.validate) validate(&a);

    MPI_Type_free(&a.every_other);
    MPI_Group_free(&a.other);
    MPI_Group_free(&both);
    if (a.kind.flavour == DYNAMIC) MPI_Win_detach(a.win, a.memory);
    MPI_Win_free(&a.win);
    if (a.kind.flavour == CREATED || a.kind.flavour == DYNAMIC) give_buffer(c, a.memory);
    give_buffer(c, a.local);
    return seconds / a.burst / (active ? 2 : 1);
}

#define ON_WINDOW(name, flavour)                                                              \
    {"put." name, LATENCY, "1-4M", one_sided, &(const Kind){flavour, PUT, FLUSH}},            \
    {"get." name, LATENCY, "1-4M", one_sided, &(const Kind){flavour, GET, FLUSH}},            \
    {"put_burst." name, BANDWIDTH, "1-4M", one_sided, &(const Kind){flavour, PUT, BURST}},    \
    {"put_strided." name, LATENCY, "8-1M", one_sided, &(const Kind){flavour, STRIDED_PUT, FLUSH}}, \
    {"put_lock." name, LATENCY, "1-4M", one_sided, &(const Kind){flavour, PUT, LOCK}},        \
    {"put_fence." name, LATENCY, "1-4M", one_sided, &(const Kind){flavour, PUT, FENCE}},      \
    {"put_post." name, LATENCY, "1-4M", one_sided, &(const Kind){flavour, PUT, POST}},        \
    {"accumulate." name, LATENCY, "8-4M", one_sided, &(const Kind){flavour, ACCUMULATE, FLUSH}}, \
    {"fetch_and_op." name, LATENCY, "8", one_sided, &(const Kind){flavour, FETCH, FLUSH}},    \
    {"compare_and_swap." name, LATENCY, "8", one_sided, &(const Kind){flavour, SWAP, FLUSH}}

const Benchmark ONE_SIDED[] = {
    ON_WINDOW("created", CREATED), ON_WINDOW("allocated", ALLOCATED), ON_WINDOW("shared", SHARED),
    ON_WINDOW("dynamic", DYNAMIC), {0},
};
