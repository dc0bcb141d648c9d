/* What one more object costs when `size` of them are alive: the time to make, use and free it, or its memory. */
#include <malloc.h>
#include <stdlib.h>

#include "mpi_bench.h"

typedef enum { REQUESTS, UNEXPECTED, COMMUNICATORS, DATATYPES_ALIVE, WINDOWS } Objects;

typedef union {
    MPI_Request request;
    MPI_Comm comm;
    MPI_Datatype datatype;
    MPI_Win win;
} Handle;

typedef struct {
    Objects objects;
    int count, other, word;
    Handle *handles;
    double most_kib;
} Crowd;

static double heap_kib(void) {
    struct mallinfo2 heap = mallinfo2();
    return (heap.uordblks + heap.hblkhd) / 1024.0;
}

static void make(Crowd *c, int i) {
    Handle *h = &c->handles[i];
    switch (c->objects) {
    case REQUESTS: MPI_Irecv(NULL, 0, MPI_INT, c->other, i, MPI_COMM_WORLD, &h->request); break;
    case UNEXPECTED: MPI_Isend(NULL, 0, MPI_INT, c->other, i, MPI_COMM_WORLD, &h->request); break;
    case COMMUNICATORS: MPI_Comm_dup(MPI_COMM_WORLD, &h->comm); break;
    case DATATYPES_ALIVE: MPI_Type_vector(2 + i % 7, 1, 2 + i, MPI_INT, &h->datatype), MPI_Type_commit(&h->datatype); break;
    case WINDOWS: MPI_Win_create(&c->word, sizeof c->word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &h->win); break;
    }
}

static void use(Crowd *c, int i) {
    if (c->objects == REQUESTS) MPI_Send(NULL, 0, MPI_INT, c->other, i, MPI_COMM_WORLD);
    if (c->objects == UNEXPECTED) MPI_Recv(NULL, 0, MPI_INT, c->other, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (c->objects == COMMUNICATORS) MPI_Barrier(c->handles[i].comm);
    if (c->objects == WINDOWS) MPI_Win_fence(0, c->handles[i].win);
}

static void release(Crowd *c, int i) {
    Handle *h = &c->handles[i];
    if (c->objects <= UNEXPECTED) MPI_Wait(&h->request, MPI_STATUS_IGNORE);
    if (c->objects == COMMUNICATORS) MPI_Comm_free(&h->comm);
    if (c->objects == DATATYPES_ALIVE) MPI_Type_free(&h->datatype);
    if (c->objects == WINDOWS) MPI_Win_free(&h->win);
}

/* They are used in the reverse order of their making, which is the worst for a list. */
static void live_and_die(void *state) {
    Crowd *c = state;
    for (int i = 0; i < c->count; i++) make(c, i);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = c->count - 1; i >= 0; i--) use(c, i);
    if (c->most_kib == 0) c->most_kib = heap_kib();
    for (int i = 0; i < c->count; i++) release(c, i);
}

static double each(const Case *c) {
    if (!c->size) fail("%s needs at least one object", c->benchmark->name);
    Crowd crowd = {*(const Objects *)c->benchmark->detail, c->size, partner(c), 0, allocate(c->size * sizeof(Handle)), 0};
    double before = heap_kib(), seconds = time_steps(live_and_die, &crowd);
    free(crowd.handles);
    return (c->benchmark->unit == KIBIBYTES ? crowd.most_kib - before : seconds) / c->size;
}

#define BOTH(name, objects)                                                      \
    {"many-" name, LATENCY, "1000,10000", each, &(const Objects){objects}}, \
    {"memory-" name, KIBIBYTES, "1000,10000", each, &(const Objects){objects}}

const Benchmark GROWTH[] = {
    BOTH("requests", REQUESTS),         BOTH("unexpected", UNEXPECTED), BOTH("communicators", COMMUNICATORS),
    BOTH("datatypes", DATATYPES_ALIVE), BOTH("windows", WINDOWS),       {0},
};
