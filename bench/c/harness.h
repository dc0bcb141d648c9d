/* What every benchmark shares: the command line, the time box, the output and test data. No MPI here. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdbool.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef enum { LATENCY, BANDWIDTH, RATE, KIBIBYTES, PERCENT } Unit;
typedef struct Benchmark Benchmark;

typedef struct {
    const Benchmark *benchmark;
    size_t size;
    bool alloc; /* buffers come from MPI_Alloc_mem, not malloc */
    bool touch; /* buffers are written before and read after each message */
    bool hand;  /* a hand-written loop replaces the datatype */
} Case;

struct Benchmark {
    const char *name;
    Unit unit;
    const char *default_sizes;
    /* Seconds per message or call, unless the unit is KIBIBYTES or PERCENT. NAN where it does not apply. */
    double (*run)(const Case *);
    const void *detail;
};

typedef struct {
    bool validate, threads, tcp;
    double seconds;
    const char *socket;
} Options;

extern Options options;
extern int rank, ranks;

/* Each program supplies these two. The first waits for every process. */
double largest_of_all(double mine);
_Noreturn void stop_all(void);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
double now(void);
void *allocate(size_t bytes);

/* Takes the options, and returns the index of the first case. */
int parse_options(int argc, char **argv);
/* `families` ends with NULL, and each family with a benchmark that has no name. */
void run_cases(const Benchmark *const *families, int count, char **cases);

/* Seconds per call of `step` on the slowest process: the median of batches that fill the time box. */
double time_steps(void (*step)(void *), void *state);

/* How many messages travel between acknowledgements. */
int window_for(const Case *c);

void write_pattern(void *buffer, size_t bytes, unsigned seed);
void check_pattern(const void *buffer, size_t bytes, unsigned seed);
void write_all(void *buffer, size_t bytes);
void read_all(const void *buffer, size_t bytes);

#endif
