/* Message buffers of every kind that takes its own path through the library, with guards on both sides. */
#ifndef BUFFERS_H
#define BUFFERS_H

#include "check.h"

enum { GUARD = 64, GUARD_BYTE = 0xa5 };

typedef enum { PLAIN, UNALIGNED, ALLOC_MEM, SHORT_RUNS, LONG_RUNS, KINDS } Kind;

/* Holds `bytes` bytes, in runs of `run` that start `stride` apart. */
typedef struct {
    Kind kind;
    size_t bytes, run, stride, span;
    unsigned char *block, *data;
    int count;
    MPI_Datatype type;
} Buffer;

/* The arguments that describe a buffer to MPI. */
#define OF(buffer) (buffer).data, (buffer).count, (buffer).type

static inline void describe_runs(Buffer *b) {
    int runs = b->bytes / b->run, lengths[] = {1, b->bytes % b->run};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_BYTE};
    MPI_Type_vector(runs, b->run, b->stride, MPI_BYTE, &parts[0]);
    MPI_Type_create_struct(2, lengths, (MPI_Aint[]){0, runs * b->stride}, parts, &b->type);
    MPI_Type_commit(&b->type);
    MPI_Type_free(&parts[0]);
    b->count = 1;
}

static inline Buffer blank_buffer(Kind kind, size_t bytes) {
    Buffer b = {.kind = kind, .bytes = bytes, .count = bytes, .type = MPI_BYTE};
    b.run = kind == SHORT_RUNS ? 20 : kind == LONG_RUNS ? 40000 : bytes + 1;
    b.stride = b.run + 12;
    if (kind >= SHORT_RUNS) describe_runs(&b);
    b.span = bytes / b.run * b.stride + bytes % b.run + 2 * GUARD + 3;
    if (kind == ALLOC_MEM) MPI_Alloc_mem(b.span, MPI_INFO_NULL, &b.block);
    else b.block = allocate(b.span);
    memset(b.block, GUARD_BYTE, b.span);
    b.data = b.block + GUARD + (kind == UNALIGNED ? 3 : 0);
    return b;
}

/* Lays the first `bytes` of a pattern out in the buffer's runs, from `data`. */
static inline void scatter_pattern(const Buffer *b, unsigned char *data, size_t bytes, uint64_t seed) {
    unsigned char *packed = filled(bytes, seed);
    for (size_t at = 0; at < bytes; at += b->run, data += b->stride)
        memcpy(data, packed + at, bytes - at < b->run ? bytes - at : b->run);
    free(packed);
}

static inline Buffer full_buffer(Kind kind, size_t bytes, uint64_t seed) {
    Buffer b = blank_buffer(kind, bytes);
    scatter_pattern(&b, b.data, bytes, seed);
    return b;
}

/* Overwrites the buffer first, so that a send that completed too early delivers rubbish. */
static inline void drop_buffer(Buffer *b) {
    memset(b->block, 0xdd, b->span);
    __asm__ volatile("" : : "r"(b->block) : "memory");
    if (b->type != MPI_BYTE) MPI_Type_free(&b->type);
    if (b->kind == ALLOC_MEM) MPI_Free_mem(b->block);
    else free(b->block);
}

/* The buffer must hold `bytes` of the pattern, and be untouched everywhere else. */
static inline void check_and_drop(Buffer *b, size_t bytes, uint64_t seed) {
    unsigned char *expected = memset(allocate(b->span), GUARD_BYTE, b->span);
    scatter_pattern(b, expected + (b->data - b->block), bytes, seed);
    if (memcmp(expected, b->block, b->span)) {
        size_t at = 0;
        while (expected[at] == b->block[at]) at++;
        FAIL("a message of %zu bytes in a buffer of kind %d and %zu bytes has %#x at offset %td, not %#x", bytes,
             b->kind, b->bytes, b->block[at], b->block + at - b->data, expected[at]);
    }
    free(expected);
    drop_buffer(b);
}

/* One size for each way that a message can travel. */
static const size_t SOME_SIZES[] = {0, 8, 300, 20000, 100000, 1500000};
#define FOR_SOME_SIZES(bytes) \
    for (size_t index_ = 0, bytes; index_ < COUNT(SOME_SIZES) && (bytes = SOME_SIZES[index_], true); index_++)

#define CHECK_STATUS(status, source, tag, bytes)      \
    do {                                              \
        int count_;                                   \
        MPI_Get_count(&(status), MPI_BYTE, &count_);  \
        CHECK_EQUAL((status).MPI_SOURCE, source);     \
        CHECK_EQUAL((status).MPI_TAG, tag);           \
        CHECK_EQUAL(count_, bytes);                   \
    } while (0)

static inline void send_pattern(size_t bytes, uint64_t seed, int to, int tag) {
    Buffer b = full_buffer(PLAIN, bytes, seed);
    MPI_Send(OF(b), to, tag, WORLD);
    drop_buffer(&b);
}

static inline void receive_pattern(size_t bytes, uint64_t seed, int from, int tag) {
    Buffer b = blank_buffer(PLAIN, bytes);
    MPI_Status status;
    MPI_Recv(OF(b), from, tag, WORLD, &status);
    CHECK_STATUS(status, from, tag, bytes);
    check_and_drop(&b, bytes, seed);
}

static inline bool is_complete(MPI_Request request) {
    int flag;
    MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    return flag;
}

#endif
