/* Latency, bandwidth, message rate and matching between two ranks. */
#define _GNU_SOURCE
#include <stdlib.h>

#include "mpi_bench.h"

enum { DATA, ACKNOWLEDGEMENT, LARGEST_WINDOW = 64, MATCH_WINDOW = 10 };

typedef struct {
    int other, size, window;
    /* A buffer that is rewritten for each message can carry only one at a time. */
    int in_flight;
    /* Zero unless validating: as in OSU's tests, a window's messages share one buffer. */
    size_t spacing;
    bool touch, validate, sends, receives;
    unsigned sent, received;
    char *out, *in;
} Link;

static inline void before_send(Link *link, char *buffer) {
    if (link->validate) write_pattern(buffer, link->size, 2 * link->sent++ + rank);
    else if (link->touch) write_all(buffer, link->size);
}

static inline void after_receive(Link *link, const char *buffer) {
    if (link->validate) check_pattern(buffer, link->size, 2 * link->received++ + link->other);
    else if (link->touch) read_all(buffer, link->size);
}

static void acknowledge(int receiver) {
    if (rank == receiver) MPI_Send(NULL, 0, MPI_BYTE, !rank, ACKNOWLEDGEMENT, MPI_COMM_WORLD);
    else MPI_Recv(NULL, 0, MPI_BYTE, !rank, ACKNOWLEDGEMENT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void ping_pong(void *state) {
    Link *link = state;
    for (int sender = 0; sender < 2; sender++) {
        if (sender == rank) {
            before_send(link, link->out);
            MPI_Send(link->out, link->size, MPI_BYTE, link->other, DATA, MPI_COMM_WORLD);
        } else {
            MPI_Recv(link->in, link->size, MPI_BYTE, link->other, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            after_receive(link, link->in);
        }
    }
}

static void stream_window(void *state) {
    Link *link = state;
    MPI_Request requests[2 * LARGEST_WINDOW];
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE; /* GCC takes the constant for an empty array */
    int receives = link->receives * link->in_flight, sends = link->sends * link->in_flight;
    for (int done = 0; done < link->window; done += link->in_flight) {
        for (int i = 0; i < receives; i++)
            MPI_Irecv(link->in + i * link->spacing, link->size, MPI_BYTE, link->other, DATA, MPI_COMM_WORLD,
                      &requests[i]);
        for (int i = 0; i < sends; i++) {
            char *buffer = link->out + i * link->spacing;
            before_send(link, buffer);
            MPI_Isend(buffer, link->size, MPI_BYTE, link->other, DATA, MPI_COMM_WORLD, &requests[receives + i]);
        }
        MPI_Waitall(receives + sends, requests, ignore);
        if (link->touch || link->validate)
            for (int i = 0; i < receives; i++) after_receive(link, link->in + i * link->spacing);
    }
    if (link->sends != link->receives) acknowledge(1);
}

static double time_link(const Case *c, void (*step)(void *), int window, bool both_ways) {
    Link link = {.other = partner(c), .size = c->size, .window = window, .in_flight = c->touch ? 1 : window,
                 .spacing = options.validate ? c->size : 0, .touch = c->touch, .validate = options.validate,
                 .sends = both_ways || rank == 0, .receives = both_ways || rank == 1};
    size_t bytes = c->size + (link.in_flight - 1) * link.spacing;
    link.out = take_buffer(c, bytes);
    link.in = take_buffer(c, bytes);
    double seconds = time_steps(step, &link);
    give_buffer(c, link.out);
    give_buffer(c, link.in);
    return seconds / window / (both_ways ? 2 : 1);
}

static double latency(const Case *c) { return time_link(c, ping_pong, 1, true); }
static double one_way(const Case *c) { return time_link(c, stream_window, window_for(c), false); }
static double both_ways(const Case *c) { return time_link(c, stream_window, window_for(c), true); }

typedef struct {
    int posted;
    unsigned seed;
    long *values;
    MPI_Request *requests;
} Matching;

static void post(Matching *m, int tag) {
    m->values[tag] = -1;
    MPI_Irecv(&m->values[tag], 1, MPI_LONG, 0, tag, MPI_COMM_WORLD, &m->requests[tag]);
}

static void deliver(Matching *m, int tag) {
    if (rank == 0) {
        m->values[tag] = tag;
        MPI_Isend(&m->values[tag], 1, MPI_LONG, 1, tag, MPI_COMM_WORLD, &m->requests[tag]);
    }
}

static void complete(Matching *m, int tag) {
    MPI_Wait(&m->requests[tag], MPI_STATUS_IGNORE);
    if (m->values[tag] != tag) fail("the receive with tag %d got message %ld", tag, m->values[tag]);
}

/* Ten receives at a random depth are matched last first, then posted again: only the queue's length varies. */
static void match_window(void *state) {
    Matching *m = state;
    int first = rand_r(&m->seed) % (m->posted - MATCH_WINDOW + 1), end = first + MATCH_WINDOW;
    for (int tag = end - 1; tag >= first; tag--) deliver(m, tag);
    for (int tag = end - 1; tag >= first; tag--) complete(m, tag);
    for (int tag = first; tag < end && rank == 1; tag++) post(m, tag);
    acknowledge(1);
}

static double matching(const Case *c) {
    partner(c);
    if (c->size < MATCH_WINDOW) fail("matching needs at least %d posted receives", MATCH_WINDOW);
    Matching m = {c->size, 1, allocate(c->size * sizeof(long)), allocate(c->size * sizeof(MPI_Request))};
    for (int tag = 0; tag < m.posted && rank == 1; tag++) post(&m, tag);
    acknowledge(1);
    double seconds = time_steps(match_window, &m);
    for (int tag = 0; tag < m.posted; tag++) deliver(&m, tag);
    for (int tag = 0; tag < m.posted; tag++) complete(&m, tag);
    free(m.values);
    free(m.requests);
    return seconds / MATCH_WINDOW;
}

const Benchmark POINT_TO_POINT[] = {
    {"latency", LATENCY, "0-4M", latency, NULL},
    {"bandwidth", BANDWIDTH, "1-4M", one_way, NULL},
    {"bidirectional", BANDWIDTH, "1-4M", both_ways, NULL},
    {"rate", RATE, "1-4K", one_way, NULL},
    {"matching", LATENCY, "10,10000", matching, NULL},
    {0},
};
