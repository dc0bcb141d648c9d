#define _GNU_SOURCE
#include "harness.h"

#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { LARGEST_SIZE = 1 << 28, BATCHES = 5, MOST_SAMPLES = 32, VALIDATED_STEPS = 9 };

static const char USAGE[] = "usage: PROGRAM [--validate] [--threads] [--millis N] NAME[:SIZES[:FLAGS]]...\n"
                            "  SIZES  such as 8,1000,64K, or 1-4M for the powers of two between\n"
                            "  FLAGS  any of alloc,touch,hand";

Options options = {.seconds = 0.025};
int rank, ranks;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "rank %d: %s\n", rank, text);
    stop_all();
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void *allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 4096, bytes + 1)) fail("no memory for %zu bytes", bytes);
    return memset(memory, 0, bytes);
}

int parse_options(int argc, char **argv) {
    static const struct option known[] = {
        {"validate", no_argument, NULL, 'v'},     {"threads", no_argument, NULL, 't'},
        {"tcp", no_argument, NULL, 'n'},          {"millis", required_argument, NULL, 'm'},
        {"serve", required_argument, NULL, 's'}, {0},
    };
    for (int found; (found = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (found == 'v') options.validate = true;
        if (found == 't') options.threads = true;
        if (found == 'n') options.tcp = true;
        if (found == 'm') options.seconds = atof(optarg) * 1e-3;
        if (found == 's') options.socket = optarg;
        if (found == '?' || !(options.seconds > 0)) {
            fprintf(stderr, "%s\n", USAGE);
            exit(2);
        }
    }
    return optind;
}

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double time_batch(void (*step)(void *), void *state, long steps) {
    double start = now();
    for (long i = 0; i < steps; i++) step(state);
    return largest_of_all(now() - start);
}

double time_steps(void (*step)(void *), void *state) {
    if (options.validate) return time_batch(step, state, VALIDATED_STEPS) / VALIDATED_STEPS;

    /* The first step warms up and lines the processes up. All see the same times, so all stop together. */
    time_batch(step, state, 1);
    double samples[MOST_SAMPLES], spent = 0, goal = options.seconds / BATCHES;
    int count = 0;
    for (long steps = 1; count == 0 || (spent < options.seconds && count < MOST_SAMPLES);) {
        double seconds = time_batch(step, state, steps);
        if (seconds < goal / 2) {
            steps = ceil(steps * fmin(goal / seconds, 16));
        } else {
            samples[count++] = seconds / steps;
            /* One stall must not be the only sample. */
            spent += seconds < 4 * options.seconds ? fmin(seconds, options.seconds / 2.5) : seconds;
        }
    }
    qsort(samples, count, sizeof *samples, by_value);
    return samples[(count - 1) / 2];
}

int window_for(const Case *c) {
    size_t fits = (16 << 20) / (c->size + !c->size);
    if (c->touch) fits /= 4;
    return fits > 64 ? 64 : fits < 2 ? 2 : fits;
}

static unsigned char pattern_at(size_t index, unsigned seed) {
    return ((uint32_t)index + seed * 40503u) * 2654435761u >> 24;
}

void write_pattern(void *buffer, size_t bytes, unsigned seed) {
    for (size_t i = 0; i < bytes; i++) ((unsigned char *)buffer)[i] = pattern_at(i, seed);
}

void check_pattern(const void *buffer, size_t bytes, unsigned seed) {
    for (size_t i = 0; i < bytes; i++)
        if (((const unsigned char *)buffer)[i] != pattern_at(i, seed))
            fail("validation failed at byte %zu of %zu", i, bytes);
}

void write_all(void *buffer, size_t bytes) {
    static int turn;
    memset(buffer, ++turn, bytes);
}

/* One load from each cache line brings the whole buffer to this core. */
void read_all(const void *buffer, size_t bytes) {
    for (size_t i = 0; i < bytes; i += 64) (void)((const volatile char *)buffer)[i];
}

static const Benchmark *find(const Benchmark *const *families, const char *name) {
    for (; *families; families++)
        for (const Benchmark *each = *families; each->name; each++)
            if (!strcmp(each->name, name)) return each;
    return NULL;
}

static size_t parse_size(const char *text) {
    char *end;
    unsigned long size = strtoul(text, &end, 10);
    int shift = !strcmp(end, "K") ? 10 : !strcmp(end, "M") ? 20 : 0;
    if (end == text || (*end && !shift) || size > (unsigned long)LARGEST_SIZE >> shift)
        fail("'%s' is not a size from 0 to %dM", text, LARGEST_SIZE >> 20);
    return size << shift;
}

/* Splits NAME:SIZES:FLAGS in place, and returns SIZES. */
static char *parse_case(const Benchmark *const *families, char *text, Case *c) {
    *c = (Case){.benchmark = find(families, strsep(&text, ":"))};
    char *sizes = strsep(&text, ":");
    for (char *flag; (flag = strsep(&text, ","));) {
        if (!strcmp(flag, "alloc")) c->alloc = true;
        else if (!strcmp(flag, "touch")) c->touch = true;
        else if (!strcmp(flag, "hand")) c->hand = true;
        else fail("unknown flag '%s'\n%s", flag, USAGE);
    }
    return sizes;
}

static void print_header(const Case *c) {
    static const char *const COLUMNS[] = {[LATENCY] = "Avg Latency(us)", [BANDWIDTH] = "Bandwidth (MB/s)",
                                          [RATE] = "Messages/s", [KIBIBYTES] = "Memory (KiB)",
                                          [PERCENT] = "CPU (%)"};
    printf("\n# OSU-style %s test%s%s%s\n%-10s", c->benchmark->name, c->alloc ? ", MPI_Alloc_mem" : "",
           c->touch ? ", written and read" : "", c->hand ? ", by hand" : "", "# Size");
    if (c->benchmark->unit == RATE) printf("%20s", "MB/s");
    printf("%20s%s\n", COLUMNS[c->benchmark->unit], options.validate ? "          Validation" : "");
}

static void print_row(const Case *c, double value) {
    Unit unit = c->benchmark->unit;
    printf("%-10zu", c->size);
    if (unit == LATENCY) printf("%20.3f", value * 1e6);
    if (unit == BANDWIDTH || unit == RATE) printf("%20.2f", c->size / value * 1e-6);
    if (unit == RATE) printf("%20.2f", 1 / value);
    if (unit == KIBIBYTES || unit == PERCENT) printf("%20.2f", value);
    printf("%s\n", options.validate ? "                Pass" : "");
    fflush(stdout);
}

static void print_table(Case *c, const char *size_list) {
    if (rank == 0) print_header(c);
    char *rest = strdupa(size_list);
    for (char *range; (range = strsep(&rest, ","));) {
        c->size = parse_size(strsep(&range, "-"));
        size_t last = range ? parse_size(range) : c->size;
        for (; c->size <= last; c->size = c->size ? 2 * c->size : 1) {
            double value = c->benchmark->run(c);
            if (rank == 0 && !isnan(value)) print_row(c, value);
        }
    }
}

/* Every process takes cases from the driver and sleeps between them, so several MPIs can take turns. */
static void serve(const Benchmark *const *families) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", options.socket);
    int driver = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(driver, (struct sockaddr *)&address, sizeof address))
        fail("cannot reach the driver at %s: %m", options.socket);
    FILE *requests = fdopen(driver, "r");
    dprintf(driver, "%d\n", getpid());
    for (char text[256]; fscanf(requests, "%255s", text) == 1;) {
        Case c;
        char *size = parse_case(families, text, &c);
        c.size = size ? parse_size(size) : 0;
        dprintf(driver, "%g\n", c.benchmark ? c.benchmark->run(&c) : NAN);
    }
    fclose(requests);
}

static _Noreturn void fail_listing(const Benchmark *const *families, const char *problem) {
    if (rank == 0) {
        fprintf(stderr, "%s\n%s\n  NAME  ", problem, USAGE);
        for (; *families; families++)
            for (const Benchmark *each = *families; each->name; each++) fprintf(stderr, " %s", each->name);
        fputc('\n', stderr);
    }
    largest_of_all(0);
    stop_all();
}

void run_cases(const Benchmark *const *families, int count, char **cases) {
    if (options.socket) serve(families);
    else if (count == 0) fail_listing(families, "name a benchmark");
    for (int i = 0; i < count; i++) {
        Case c;
        char *sizes = parse_case(families, cases[i], &c);
        if (!c.benchmark) fail_listing(families, "unknown benchmark");
        print_table(&c, sizes && *sizes ? sizes : c.benchmark->default_sizes);
    }
}
