/* Packing and sending scattered data. The size is the layout's n, not bytes. */
#include <stdlib.h>
#include <string.h>

#include "layouts.h"
#include "mpi_bench.h"

typedef struct {
    Layout layout;
    bool hand;
    int bytes;
    char *source, *target, *packed_out, *packed_in;
} Exchange;

static void pack_and_unpack(void *state) {
    Exchange *e = state;
    const Layout *l = &e->layout;
    if (e->hand) {
        l->pack(l, e->source, e->packed_in);
        l->unpack(l, e->target, e->packed_in);
        return;
    }
    MPI_Pack(e->source, l->count, l->type, e->packed_in, e->bytes, &(int){0}, MPI_COMM_WORLD);
    MPI_Unpack(e->packed_in, e->bytes, &(int){0}, e->target, l->count, l->type, MPI_COMM_WORLD);
}

static void send_one(Exchange *e) {
    const Layout *l = &e->layout;
    if (e->hand && !l->sent_packed) l->pack(l, e->source, e->packed_out);
    if (e->hand) MPI_Send(e->packed_out, e->bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
    else if (l->sent_packed) MPI_Send(e->packed_out, e->bytes / sizeof(float), MPI_FLOAT, !rank, 0, MPI_COMM_WORLD);
    else MPI_Send(e->source, l->count, l->type, !rank, 0, MPI_COMM_WORLD);
}

static void receive_one(Exchange *e) {
    const Layout *l = &e->layout;
    if (e->hand) {
        MPI_Recv(e->packed_in, e->bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        l->unpack(l, e->target, e->packed_in);
    } else {
        MPI_Recv(e->target, l->count, l->type, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void ping_pong(void *state) {
    if (rank == 0) send_one(state);
    receive_one(state);
    if (rank == 1) send_one(state);
}

/* The target must hold what the hand-written loops would put there, and zeros in every gap. */
static void validate(Exchange *e, int sender) {
    const Layout *l = &e->layout;
    write_pattern(e->source, l->span, sender);
    l->pack(l, e->source, e->packed_out);
    memset(e->source, 0, l->span);
    l->unpack(l, e->source, e->packed_out);
    if (memcmp(e->source, e->target, l->span)) fail("validation failed: the datatype and the loop disagree");
}

static double time_exchange(const Case *c, void (*step)(void *), int sender) {
    const Shape *shape = c->benchmark->detail;
    if (c->size < 1 || c->size > (size_t)shape->largest_n)
        fail("%s takes a size from 1 to %d", c->benchmark->name, shape->largest_n);
    Exchange e = {.layout = shape->describe(c->size), .hand = c->hand};
    Layout *l = &e.layout;
    MPI_Type_commit(&l->type);
    MPI_Type_size(l->type, &e.bytes);
    e.bytes *= l->count;
    e.source = take_buffer(c, l->span);
    e.target = take_buffer(c, l->span);
    e.packed_out = take_buffer(c, e.bytes);
    e.packed_in = take_buffer(c, e.bytes);
    if (options.validate) write_pattern(e.source, l->span, rank);
    l->pack(l, e.source, e.packed_out);

    double seconds = time_steps(step, &e);
    if (options.validate) validate(&e, sender);

    char *buffers[] = {e.source, e.target, e.packed_out, e.packed_in};
    for (size_t i = 0; i < COUNT(buffers); i++) give_buffer(c, buffers[i]);
    free(l->indices);
    MPI_Type_free(&l->type);
    return seconds;
}

static double packed(const Case *c) { return time_exchange(c, pack_and_unpack, rank); }
static double sent(const Case *c) { return time_exchange(c, ping_pong, partner(c)) / 2; }

#define BOTH(name, sizes, shape) \
    {"pack-" name, LATENCY, sizes, packed, &shape}, {"send-" name, LATENCY, sizes, sent, &shape}

const Benchmark DATATYPES[] = {
    BOTH("column", "16,1000", COLUMN),
    BOTH("face-x", "6,100", FACE_X),
    BOTH("face-y", "6,100", FACE_Y),
    BOTH("face-z", "6,100", FACE_Z),
    BOTH("particles", "4,20000", PARTICLES),
    BOTH("records", "10,30000", RECORDS),
    BOTH("gather", "20,50000", GATHER),
    BOTH("atoms", "10,20000", ATOMS),
    BOTH("transpose", "1,40", TRANSPOSE),
    {0},
};
