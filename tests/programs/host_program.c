/* Two ranks: the library is a guest in the program's process, and leaves its signals and children alone. */
#include "buffers.h"
#include "process.h"

#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

static struct sigaction actions_before[NSIG];
static sigset_t mask_before;
static int shared_files_before;

static void ignore(int signal) { (void)signal; }

__attribute__((constructor)) static void before_mpi_init(void) {
    signal(SIGSEGV, ignore);
    for (int signal = 1; signal < NSIG; signal++) sigaction(signal, NULL, &actions_before[signal]);
    sigprocmask(0, NULL, &mask_before);
    shared_files_before = descriptors_like("memfd:");
}

static void exchange(void) {
    FOR_SOME_SIZES(bytes) {
        Buffer out = full_buffer(ALLOC_MEM, bytes, rank), in = blank_buffer(PLAIN, bytes);
        MPI_Sendrecv(OF(out), !rank, 0, OF(in), !rank, 0, WORLD, MPI_STATUS_IGNORE);
        drop_buffer(&out);
        check_and_drop(&in, bytes, !rank);
    }
}

static void signal_handlers_and_the_mask_are_untouched(void) {
    exchange();
    sigset_t mask;
    sigprocmask(0, NULL, &mask);
    for (int signal = 1; signal < NSIG; signal++) {
        struct sigaction action = {0};
        sigaction(signal, NULL, &action);
        if (action.sa_handler != actions_before[signal].sa_handler) FAIL("signal %d has a new handler", signal);
        CHECK_EQUAL(sigismember(&mask, signal), sigismember(&mask_before, signal));
    }
}

/* If any other thread accepted this signal, its default action would end the process. */
static void no_other_thread_takes_a_signal(void) {
    exchange();
    const int SIGNALS[] = {SIGUSR1, SIGTERM, SIGINT, SIGALRM, SIGPIPE, SIGRTMIN};
    for (int i = 0; i < COUNT(SIGNALS); i++) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, SIGNALS[i]);
        sigprocmask(SIG_BLOCK, &one, NULL);
        kill(getpid(), SIGNALS[i]);
        usleep(5000);
        CHECK_EQUAL(sigtimedwait(&one, NULL, &(struct timespec){0}), SIGNALS[i]);
        sigprocmask(SIG_UNBLOCK, &one, NULL);
    }
}

static void a_profilers_timer_interrupts_nothing(void) {
    struct sigaction interrupting = {.sa_handler = ignore}, previous;
    struct timeval period = {0, sampled() ? 5000 : 200};
    sigaction(SIGALRM, &interrupting, &previous);
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
    for (int i = 0; i < (sampled() ? 1 : 10); i++) {
        for (double start = MPI_Wtime(); rank == i % 2 && MPI_Wtime() - start < 0.02;) usleep(1000);
        exchange();
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    sigaction(SIGALRM, &previous, NULL);
}

static void reap(pid_t child) {
    int status;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

static void children_come_and_go_during_a_transfer(void) {
    enum { BYTES = 3 << 20 };
    Buffer out = full_buffer(PLAIN, BYTES, rank), in = blank_buffer(ALLOC_MEM, BYTES);
    MPI_Request requests[2];
    MPI_Irecv(OF(in), !rank, 1, WORLD, &requests[0]);
    MPI_Isend(OF(out), !rank, 1, WORLD, &requests[1]);

    pid_t child = fork();
    if (child == 0) exit(0);
    reap(child);
    CHECK_EQUAL(system("exit 3"), 3 << 8);
    FILE *pipe = popen("ls -l /proc/self/fd/ | grep -c -e memfd: -e infiniband", "r");
    int inherited = -1;
    CHECK_EQUAL(fscanf(pipe, "%d", &inherited), 1);
    CHECK_EQUAL(inherited, shared_files_before);
    pclose(pipe);

    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    drop_buffer(&out);
    check_and_drop(&in, BYTES, !rank);
    exchange();
}

static void a_forked_child_gets_a_private_snapshot(void) {
    FOR_SOME_SIZES(bytes) {
        char *memory, byte;
        int parent_wrote[2];
        MPI_Alloc_mem(bytes + 1, MPI_INFO_NULL, &memory);
        fill(memory, bytes, 1);
        CHECK_EQUAL(pipe(parent_wrote), 0);
        pid_t child = fork();
        if (child == 0) {
            CHECK_EQUAL(read(parent_wrote[0], &byte, 1), 1);
            CHECK_FILLED(memory, bytes, 1);
            CHECK_EQUAL(descriptors_like("memfd:"), shared_files_before);
            fill(memory, bytes, 3);
            exit(0);
        }
        fill(memory, bytes, 2);
        CHECK_EQUAL(write(parent_wrote[1], "", 1), 1);
        reap(child);
        CHECK_FILLED(memory, bytes, 2);
        MPI_Sendrecv_replace(memory, bytes, MPI_BYTE, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_FILLED(memory, bytes, 2);
        MPI_Free_mem(memory);
        for (int i = 0; i < 2; i++) close(parent_wrote[i]);
    }
}

static void impossible_memory_is_an_error_at_the_call(void) {
    long long all_memory = field_of("/proc/meminfo", "MemTotal:", 10) + field_of("/proc/meminfo", "SwapTotal:", 10);
    MPI_Aint sizes[] = {INT64_MAX, (MPI_Aint)1 << 50, 4 * 1024 * all_memory};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int i = 0; i < COUNT(sizes); i++) CHECK_ERROR(MPI_Alloc_mem(sizes[i], MPI_INFO_NULL, &(void *){0}), MPI_ERR_NO_MEM);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    exchange();
}

TESTS(TEST(signal_handlers_and_the_mask_are_untouched), TEST(no_other_thread_takes_a_signal),
      TEST(a_profilers_timer_interrupts_nothing), TEST(children_come_and_go_during_a_transfer),
      TEST(a_forked_child_gets_a_private_snapshot), TEST(impossible_memory_is_an_error_at_the_call))
