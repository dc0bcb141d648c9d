/* Threads of one rank that communicate at the same time. Each talks to its twin on the other rank, or to itself. */
#include <pthread.h>
#include <stdlib.h>

#include "mpi_bench.h"

/* A step starts its threads anew, so it must last long enough to hide that. */
enum { MOST_THREADS = 4, STEP_BYTES = 32 << 20, MOST_MESSAGES = 1 << 12, WINDOW = 32 };

typedef struct {
    int threads;
    bool streams, shares_comm;
} Pattern;

typedef struct {
    pthread_t thread;
    MPI_Comm comm;
    int tag, size, window, rounds;
    char *out, *in;
} Talker;

typedef struct {
    int count;
    Talker talkers[MOST_THREADS];
} Team;

/* A window of messages each way. */
static void *talk(void *state) {
    Talker *t = state;
    int other = ranks - 1 - rank;
    MPI_Request requests[2 * WINDOW];
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE; /* GCC takes the constant for an empty array */
    for (int round = 0; round < t->rounds; round++) {
        for (int i = 0; i < t->window; i++)
            MPI_Irecv(t->in + (size_t)i * t->size, t->size, MPI_BYTE, other, t->tag, t->comm, &requests[i]);
        for (int i = 0; i < t->window; i++)
            MPI_Isend(t->out, t->size, MPI_BYTE, other, t->tag, t->comm, &requests[t->window + i]);
        MPI_Waitall(2 * t->window, requests, ignore);
    }
    return NULL;
}

static void talk_together(void *state) {
    Team *team = state;
    for (int i = 0; i < team->count; i++) pthread_create(&team->talkers[i].thread, NULL, talk, &team->talkers[i]);
    for (int i = 0; i < team->count; i++) pthread_join(team->talkers[i].thread, NULL);
}

static double timed(const Case *c) {
    const Pattern *pattern = c->benchmark->detail;
    if (!options.threads || ranks > 2) fail("%s needs --threads, and 1 or 2 ranks", c->benchmark->name);
    int window = pattern->streams ? WINDOW : 1, fit = STEP_BYTES / (c->size + 1);
    int rounds = (fit < MOST_MESSAGES ? fit : MOST_MESSAGES) / (pattern->streams ? WINDOW : 8) + 1;
    Team team = {.count = pattern->threads};
    for (int i = 0; i < team.count; i++) {
        Talker *t = &team.talkers[i];
        *t = (Talker){.comm = MPI_COMM_WORLD, .tag = i, .size = c->size, .window = window, .rounds = rounds,
                      .out = take_buffer(c, c->size), .in = take_buffer(c, c->size * window)};
        if (!pattern->shares_comm) MPI_Comm_dup(MPI_COMM_WORLD, &t->comm);
        write_pattern(t->out, c->size, MOST_THREADS * rank + i);
    }
    double seconds = time_steps(talk_together, &team);
    for (int i = 0; i < team.count; i++) {
        Talker *t = &team.talkers[i];
        for (int message = 0; message < window && options.validate; message++)
            check_pattern(t->in + message * c->size, c->size, MOST_THREADS * (ranks - 1 - rank) + i);
        if (!pattern->shares_comm) MPI_Comm_free(&t->comm);
        give_buffer(c, t->out);
        give_buffer(c, t->in);
    }
    return seconds / rounds / window / team.count;
}

#define FORMS(count)                                                                             \
    {"threads" #count "-exchange", LATENCY, "8,64K", timed, &(const Pattern){count, false, false}}, \
    {"threads" #count "-stream", LATENCY, "8,64K", timed, &(const Pattern){count, true, false}},    \
    {"threads" #count "-stream-one-comm", LATENCY, "8,64K", timed, &(const Pattern){count, true, true}}

const Benchmark THREADS[] = {FORMS(2), FORMS(4), {0}};
