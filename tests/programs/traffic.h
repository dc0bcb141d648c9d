/* Random traffic among all ranks of a communicator. Every rank works the whole plan out from one seed. */
#ifndef TRAFFIC_H
#define TRAFFIC_H

#include "buffers.h"

enum { MESSAGES = 48 };

typedef struct {
    int from, to, tag;
    size_t bytes;
    uint64_t choices;
    Buffer out, in;
} Message;

/* Uses tags from `first_tag` to `first_tag + 2`. With `alone`, no one else is using the communicator. */
static inline void random_traffic(MPI_Comm comm, uint64_t seed, int first_tag, bool alone) {
    Message plan[MESSAGES];
    MPI_Request sends[MESSAGES], receives[MESSAGES];
    MPI_Status statuses[MESSAGES];
    uint64_t shared = seed, own = mix(seed) + rank;
    for (int i = 0; i < MESSAGES; i++) {
        Message *m = &plan[i];
        m->from = random_below(&shared, ranks);
        m->to = random_below(&shared, ranks);
        m->tag = first_tag + random_below(&shared, 3);
        m->bytes = random_below(&shared, 2 << random_below(&shared, sampled() ? 18 : 20));
        m->choices = random_below(&shared, UINT32_MAX);
        sends[i] = receives[i] = MPI_REQUEST_NULL;
    }

    /* Sends and receives are each posted in plan order, but one list runs ahead of the other at random. */
    for (int sent = 0, posted = 0; sent < MESSAGES || posted < MESSAGES;) {
        bool sending = posted == MESSAGES || (sent < MESSAGES && random_below(&own, 4) <= (seed + rank) % 3);
        int i = sending ? sent++ : posted++;
        Message *m = &plan[i];
        if (sending && m->from == rank) {
            m->out = full_buffer(m->choices % KINDS, m->bytes, seed * MESSAGES + i);
            (m->choices >> 8 & 3 ? MPI_Isend : MPI_Issend)(OF(m->out), m->to, m->tag, comm, &sends[i]);
        } else if (!sending && m->to == rank) {
            m->in = blank_buffer(m->choices / KINDS % KINDS, m->bytes + (m->choices >> 12 & 1) * 50);
            MPI_Irecv(OF(m->in), m->from, alone && m->choices >> 16 & 1 ? MPI_ANY_TAG : m->tag, comm, &receives[i]);
        }
        if (random_below(&own, 8) == 0) is_complete(receives[random_below(&own, MESSAGES)]);
    }

    for (int i; MPI_Waitany(MESSAGES, sends, &i, MPI_STATUS_IGNORE), i != MPI_UNDEFINED;) drop_buffer(&plan[i].out);
    MPI_Waitall(MESSAGES, receives, statuses);
    for (int i = 0; i < MESSAGES; i++) {
        if (plan[i].to != rank) continue;
        CHECK_STATUS(statuses[i], plan[i].from, plan[i].tag, plan[i].bytes);
        check_and_drop(&plan[i].in, plan[i].bytes, seed * MESSAGES + i);
    }
}

#endif
