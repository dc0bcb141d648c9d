/* Cache lines between two cores, and the fastest of the ways to copy from one process to another. */
#define _GNU_SOURCE
#include <math.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "machine.h"

enum { LINES = 1024, SLOT = 16 << 10, SLOTS = 128, SMALLEST_COPY = 16 << 10, LARGEST_COPY = 16 << 20 };

/* Two lines apart, since cores fetch lines in pairs. */
typedef struct {
    _Alignas(128) atomic_long value;
} Counter;

typedef struct {
    _Alignas(64) atomic_long turn;
} Line;

typedef struct {
    Counter arrived, filled, emptied, lines_read;
    double offered[2];
    char *out, *in;
    _Alignas(4096) Line lines[LINES];
    char ring[SLOTS][SLOT], mapped_out[LARGEST_COPY], mapped_in[LARGEST_COPY];
} Side;

static Side *sides;
#define MINE (&sides[rank])
#define THEIRS (&sides[!rank])

void prepare_memory(void) {
    sides = mmap(NULL, 2 * sizeof(Side), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (sides == MAP_FAILED) fail("cannot map shared memory: %m");
}

static void publish(atomic_long *place, long value) { atomic_store_explicit(place, value, memory_order_release); }

static long reach(atomic_long *place, long value) {
    for (;;) {
        long seen = atomic_load_explicit(place, memory_order_acquire);
        if (seen >= value) return seen;
    }
}

void meet(void) {
    static long meetings;
    publish(&MINE->arrived.value, ++meetings);
    reach(&THEIRS->arrived.value, meetings);
}

double largest_of_all(double mine) {
    static int turn;
    turn = !turn;
    MINE->offered[turn] = mine;
    meet();
    return fmax(mine, THEIRS->offered[turn]);
}

static long line_turn;

static void trip_of_a_line(void *unused) {
    (void)unused;
    long turn = ++line_turn;
    if (rank == 0) publish(&MINE->lines[turn % LINES].turn, turn);
    reach(&THEIRS->lines[turn % LINES].turn, turn);
    if (rank == 1) publish(&MINE->lines[turn % LINES].turn, turn);
}

static void stream_of_lines(void *unused) {
    (void)unused;
    if (rank == 0) reach(&THEIRS->lines_read.value, line_turn - LINES / 2);
    for (int i = 0; i < LINES / 4; i++) {
        long turn = ++line_turn;
        if (rank == 0) publish(&MINE->lines[turn % LINES].turn, turn);
        else reach(&THEIRS->lines[turn % LINES].turn, turn);
    }
    if (rank == 1) publish(&MINE->lines_read.value, line_turn);
}

static double time_lines(void (*step)(void *)) {
    publish(&MINE->lines_read.value, line_turn);
    return time_steps(step, NULL);
}

typedef struct Copy Copy;
/* Moves one message out of this process, into it, or both. */
typedef void Method(const Copy *, bool sends, bool receives);
struct Copy {
    Method *method;
    Pattern pattern;
    size_t size;
    int window;
    bool touch, mapped;
    char *out, *in, *their_out, *their_in;
};

static void through_ring(const Copy *c, bool sends, bool receives) {
    static long filled, emptied, known_emptied, known_filled;
    for (size_t at = 0; at < c->size; at += SLOT) {
        size_t bytes = c->size - at < SLOT ? c->size - at : SLOT;
        if (sends) {
            if (known_emptied <= filled - SLOTS) known_emptied = reach(&MINE->emptied.value, filled - SLOTS + 1);
            memcpy(MINE->ring[filled % SLOTS], c->out + at, bytes);
            publish(&MINE->filled.value, ++filled);
        }
        if (receives) {
            if (known_filled <= emptied) known_filled = reach(&THEIRS->filled.value, emptied + 1);
            memcpy(c->in + at, THEIRS->ring[emptied % SLOTS], bytes);
            publish(&THEIRS->emptied.value, ++emptied);
        }
    }
}

/* False where cross-memory attach is forbidden. */
static bool copy_across(const Copy *c, bool pull, size_t from, size_t to) {
    struct iovec here = {(pull ? c->in : c->out) + from, to - from};
    struct iovec there = {(pull ? c->their_out : c->their_in) + from, to - from};
    if (!c->mapped) return (pull ? process_vm_readv : process_vm_writev)(other_process, &here, 1, &there, 1, 0) > 0;
    memcpy(pull ? here.iov_base : there.iov_base, pull ? there.iov_base : here.iov_base, to - from);
    return true;
}

/* Untouched messages of one window are independent, so the cores need not wait for each other. */
static void order(const Copy *c) {
    if (c->touch || c->pattern == PING_PONG) meet();
}

static void by_receiver(const Copy *c, bool sends, bool receives) {
    (void)sends;
    order(c);
    if (receives) copy_across(c, true, 0, c->size);
    order(c);
}

static void by_both(const Copy *c, bool sends, bool receives) {
    size_t half = c->size / 2 & ~(size_t)63;
    order(c);
    if (sends) copy_across(c, false, 0, half);
    if (receives) copy_across(c, true, half, c->size);
    order(c);
}

static void copy_window(void *state) {
    const Copy *c = state;
    for (int i = 0; i < c->window; i++) {
        int sender = c->pattern == PING_PONG ? i % 2 : 0;
        bool sends = c->pattern == BOTH_WAYS || rank == sender, receives = c->pattern == BOTH_WAYS || !sends;
        if (c->touch && sends) write_all(c->out, c->size);
        c->method(c, sends, receives);
        if (c->touch && receives) read_all(c->in, c->size);
    }
    if (c->pattern != PING_PONG) meet();
}

static double fastest_copy(const Case *asked, Pattern pattern) {
    Copy c = {.pattern = pattern, .size = asked->size, .touch = asked->touch, .mapped = asked->alloc,
              .window = pattern == PING_PONG ? 2 : window_for(asked)};
    c.out = MINE->out = c.mapped ? memset(MINE->mapped_out, 0, c.size) : allocate(c.size);
    c.in = MINE->in = c.mapped ? memset(MINE->mapped_in, 0, c.size) : allocate(c.size);
    meet();
    c.their_out = THEIRS->out;
    c.their_in = THEIRS->in;

    Method *methods[] = {through_ring, by_receiver, by_both};
    bool forbidden = largest_of_all(!copy_across(&c, true, 0, 1));
    double best = INFINITY, whole_box = options.seconds;
    options.seconds /= 2;
    for (size_t i = 0; i < (forbidden ? 1 : COUNT(methods)); i++) {
        c.method = methods[i];
        best = fmin(best, time_steps(copy_window, &c));
    }
    options.seconds = whole_box;
    if (!c.mapped) {
        free(c.out);
        free(c.in);
    }
    return best / c.window / (pattern == BOTH_WAYS ? 2 : 1);
}

double memory_limit(const Case *c, Pattern pattern) {
    if (c->size <= sizeof(int64_t) && pattern == PING_PONG) return time_lines(trip_of_a_line) / 2;
    if (c->size <= sizeof(int64_t) && pattern == ONE_WAY) return time_lines(stream_of_lines) / (LINES / 4);
    return c->size < SMALLEST_COPY || c->size > LARGEST_COPY ? NAN : fastest_copy(c, pattern);
}
