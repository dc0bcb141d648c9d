/* The machine's limits. Takes the same cases as the MPI benchmarks; --tcp measures a bare socket. */
#define _GNU_SOURCE
#include "machine.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t other_process;

void stop_all(void) {
    if (other_process > 0) kill(other_process, SIGTERM);
    exit(1);
}

static void bind_to_own_cpu(void) {
    cpu_set_t allowed, mine;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < 2) fail("two CPUs are needed");
    CPU_ZERO(&mine);
    for (int cpu = 0, seen = 0; seen <= rank; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank) CPU_SET(cpu, &mine);
    sched_setaffinity(0, sizeof mine, &mine);
}

static double run(const Case *c) {
    return (options.tcp ? socket_limit : memory_limit)(c, *(const Pattern *)c->benchmark->detail);
}

static const Benchmark LIMITS[] = {
    {"latency", LATENCY, "8,64K-4M", run, &(const Pattern){PING_PONG}},
    {"bandwidth", BANDWIDTH, "64K-4M", run, &(const Pattern){ONE_WAY}},
    {"bidirectional", BANDWIDTH, "64K-4M", run, &(const Pattern){BOTH_WAYS}},
    {"rate", RATE, "8", run, &(const Pattern){ONE_WAY}},
    {0},
};

int main(int argc, char **argv) {
    int first_case = parse_options(argc, argv);
    if (options.validate) fail("the limits have no validation mode");
    prepare_memory();
    prepare_sockets();
    pid_t parent = getpid(), child = fork();
    if (child < 0) fail("cannot fork: %m");
    ranks = 2;
    rank = child == 0;
    other_process = rank ? parent : child;
    if (rank) prctl(PR_SET_PDEATHSIG, SIGKILL);
    else prctl(PR_SET_PTRACER, child);
    bind_to_own_cpu();
    meet();

    run_cases((const Benchmark *const[]){LIMITS, NULL}, argc - first_case, argv + first_case);
    if (rank == 0) wait(NULL);
    return 0;
}
