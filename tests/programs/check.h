/* What every test program shares. Include it first.
 *
 *     static void sends_arrive(void) { CHECK_EQUAL(...); }
 *     TESTS(TEST(sends_arrive))
 *
 * The program runs the tests named on its command line, or all of them, with a barrier after each. */
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE
#include <mpi.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* GCC takes MPI_STATUSES_IGNORE for an array with no room in it. */
#pragma GCC diagnostic ignored "-Wstringop-overflow"

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, ranks;
static const char *current_test = "main";

__attribute__((format(printf, 3, 4), noreturn)) static inline void fail_at(const char *file, int line,
                                                                           const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: %s failed on rank %d: %s\n", file, line, current_test, rank, text);
    exit(1);
}

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))

/* Integers, and handles or pointers. */
#define CHECK_THAT(left, relation, right)                                                     \
    do {                                                                                      \
        long long left_ = (long long)(left), right_ = (long long)(right);                     \
        if (!(left_ relation right_))                                                         \
            FAIL("%s is %lld; expected %s %s (%lld)", #left, left_, #relation, #right, right_); \
    } while (0)
#define CHECK_EQUAL(actual, expected) CHECK_THAT(actual, ==, expected)

static inline int class_of(int code) {
    int error_class;
    MPI_Error_class(code, &error_class);
    return error_class;
}

/* For a call whose error handler is MPI_ERRORS_RETURN. */
#define CHECK_ERROR(call, error_class) CHECK_EQUAL(class_of(call), error_class)

/* True where the machine is emulated and slow, so that long loops should take a sample. */
static inline bool sampled(void) { return getenv("WEFT_TEST_SAMPLE"); }

static inline uint64_t mix(uint64_t x) {
    x = (x ^ x >> 31) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 29) * 0xd1342543de82ef95u;
    return x ^ x >> 32;
}

static inline uint64_t random_below(uint64_t *state, uint64_t bound) { return mix(*state += 0x632be59bd9b4e019u) % bound; }

/* No two words of a pattern are alike, so data that is shifted, repeated or stale shows. */
static inline uint64_t pattern_word(size_t at, uint64_t seed) { return (at + 1 + (seed << 36)) * 0x9e3779b97f4a7c15u + seed; }

static inline void fill(void *buffer, size_t bytes, uint64_t seed) {
    size_t at = 0;
    for (; at + 8 <= bytes; at += 8) memcpy((char *)buffer + at, &(uint64_t){pattern_word(at, seed)}, 8);
    if (at < bytes) memcpy((char *)buffer + at, &(uint64_t){pattern_word(at, seed)}, bytes - at);
}

/* The offset of the first word that `fill` would not have written, or `bytes`. */
static inline size_t filled_up_to(const void *buffer, size_t bytes, uint64_t seed) {
    size_t at = 0;
    for (; at + 8 <= bytes; at += 8)
        if (memcmp((const char *)buffer + at, &(uint64_t){pattern_word(at, seed)}, 8)) return at;
    return at < bytes && memcmp((const char *)buffer + at, &(uint64_t){pattern_word(at, seed)}, bytes - at) ? at : bytes;
}
#define CHECK_FILLED(buffer, bytes, seed) CHECK_EQUAL(filled_up_to(buffer, bytes, seed), bytes)

static inline void *allocate(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    CHECK(memory);
    return memory;
}

static inline void *filled(size_t bytes, uint64_t seed) {
    void *memory = allocate(bytes);
    fill(memory, bytes, seed);
    return memory;
}

typedef struct {
    const char *name;
    void (*run)(void);
} Test;

static inline void run_test(const Test *test) {
    current_test = test->name;
    test->run();
    MPI_Barrier(WORLD);
    if (rank == 0) printf("ok %s\n", test->name);
    fflush(stdout);
}

static inline int run_tests(int argc, char **argv, int thread_level, const Test *tests, int count) {
    int provided;
    MPI_Init_thread(&argc, &argv, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK_THAT(provided, >=, thread_level);
    for (int i = 0; i < count && argc == 1; i++) run_test(&tests[i]);
    for (int argument = 1; argument < argc; argument++) {
        int i = 0;
        while (i < count && strcmp(tests[i].name, argv[argument])) i++;
        if (i == count) FAIL("there is no test called %s", argv[argument]);
        run_test(&tests[i]);
    }
    return MPI_Finalize();
}

#define TEST(name) {#name, name}
#define TESTS(...) TESTS_WITH(MPI_THREAD_SINGLE, __VA_ARGS__)
#define TESTS_WITH(thread_level, ...)                                       \
    int main(int argc, char **argv) {                                       \
        static const Test tests[] = {__VA_ARGS__};                          \
        return run_tests(argc, argv, thread_level, tests, COUNT(tests));    \
    }

#endif
