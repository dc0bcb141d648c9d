/* Jobs that look stuck for longer than the proof takes, and then go on. The other ranks wait in the barrier. */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <sys/uio.h>
#include <time.h>

enum { SECONDS = 5 };

static void send_to(int dest) { MPI_Send(NULL, 0, MPI_INT, dest, 0, WORLD); }
static void receive_from(int source) { MPI_Recv(NULL, 0, MPI_INT, source, 0, WORLD, MPI_STATUS_IGNORE); }

/* The waiters take part in a wave, which must cost them next to nothing. */
static void a_rank_is_away(void) {
    clock_t before = clock();
    if (rank == ranks - 1) sleep(SECONDS);
    MPI_Barrier(WORLD);
    CHECK_THAT(clock() - before, <, SECONDS * CLOCKS_PER_SEC / 100);
}

/* Every rank is blocked for long, but never all at once. */
static void ranks_take_turns(void) {
    for (int turn = 0; turn < 4; turn++) {
        if (rank == turn % ranks) usleep(1400000);
        MPI_Barrier(WORLD);
    }
}

/* Rank 1 is stopped in a receive whose message then comes. */
static void a_rank_is_stopped(void) {
    if (rank == 0) {
        usleep(1800000);
        send_to(1);
    } else if (rank == 1) {
        char script[80];
        sprintf(script, "sleep 1.4; kill -STOP %d; sleep %d; kill -CONT %d", getpid(), SECONDS - 1, getpid());
        FILE *stopper = popen(script, "r");
        receive_from(0);
        CHECK_EQUAL(pclose(stopper), 0);
    }
}

static void a_rank_tests(void) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_INT, rank, 0, WORLD, &request);
    for (int turn = 0, is_done; turn < SECONDS * 100 && rank == 0; turn++) {
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        usleep(10000);
    }
    send_to(rank);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* It would hang if long sends always waited for their receives. */
static void sends_are_absorbed(void) {
    enum { BYTES = 20 << 20 };
    char *bytes = allocate(BYTES);
    if (rank == 0) sleep(2);
    MPI_Send(bytes, BYTES, MPI_BYTE, (rank + 1) % ranks, 0, WORLD);
    MPI_Recv(bytes, BYTES, MPI_BYTE, (rank + ranks - 1) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
}

static void *send_late(void *told) {
    if (!told) sleep(SECONDS);
    while (told && access(told, F_OK)) usleep(300000);
    send_to(0);
    return NULL;
}

/* The thread waits until the file exists, if one is named. */
static void a_thread_sends_late(void) {
    pthread_t thread;
    if (rank) return;
    pthread_create(&thread, NULL, send_late, getenv("PATIENT_FILE"));
    receive_from(0);
    pthread_join(thread, NULL);
}

static int query(void *state, MPI_Status *status) { return (void)state, MPI_Status_set_cancelled(status, 0); }
static int release(void *state) { return (void)state, MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return (void)state, (void)is_complete, MPI_SUCCESS; }
static MPI_Request generalised;
static void complete(union sigval unused) { (void)unused, MPI_Grequest_complete(generalised); }

static void a_generalised_request_is_open(void) {
    timer_t timer;
    if (rank) return;
    MPI_Grequest_start(query, release, cancel, NULL, &generalised);
    MPI_Request request = generalised;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = complete}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = SECONDS}, NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The library's thread for the file reads with this, as from a slow disk. */
static _Atomic bool is_disk_slow;

ssize_t pread64(int descriptor, void *bytes, size_t count, off64_t offset) {
    if (is_disk_slow && gettid() != getpid()) {
        is_disk_slow = false;
        sleep(SECONDS);
    }
    return preadv(descriptor, &(struct iovec){bytes, count}, 1, offset);
}

static void a_file_is_slow(void) {
    enum { BYTES = 4 << 20 };
    MPI_File file;
    MPI_Request request;
    if (rank) return;
    MPI_File_open(MPI_COMM_SELF, "/proc/self/exe", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    is_disk_slow = true;
    MPI_File_iread_at(file, 0, allocate(BYTES), BYTES, MPI_BYTE, &request);
    while (is_disk_slow) usleep(1000);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static const char *this_program(void) { return realpath("/proc/self/exe", NULL); }

static void a_spawned_job_is_away(void) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) sleep(SECONDS);
    else MPI_Comm_spawn(this_program(), (char *[]){(char *)current_test, NULL}, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Barrier(other);
    MPI_Comm_disconnect(&other);
}

static void a_caller_is_late(void) {
    char port[MPI_MAX_PORT_NAME], command[4096];
    MPI_Comm other;
    FILE *caller = NULL;
    if (getenv("PATIENT_PORT")) {
        MPI_Comm_connect(getenv("PATIENT_PORT"), MPI_INFO_NULL, 0, WORLD, &other);
    } else {
        if (rank == 0) {
            MPI_Open_port(MPI_INFO_NULL, port);
            snprintf(command, sizeof command, "sleep %d; WEFT_PMI=none PATIENT_PORT='%s' '%s' %s >/dev/null", SECONDS, port,
                     this_program(), current_test);
            caller = popen(command, "r");
        }
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &other);
    }
    MPI_Comm_disconnect(&other);
    if (caller) CHECK_EQUAL(pclose(caller), 0);
}

/* For a network that takes seconds to carry it. */
static void a_long_message_is_on_its_way(void) {
    enum { BYTES = 600000 };
    char *bytes = allocate(BYTES);
    if (rank == 0) MPI_Send(bytes, BYTES, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(bytes, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 0 runs the command that cuts the link, and that mends it later. Its send completes at once. */
static void a_short_message_is_held_up(void) {
    MPI_Barrier(WORLD);
    if (rank == 0) {
        CHECK_EQUAL(system(getenv("PATIENT_CUT")), 0);
        send_to(1);
        receive_from(1);
    } else if (rank == 1) {
        receive_from(0);
        send_to(0);
    }
}

int main(int argc, char **argv) {
    static const Test tests[] = {
        TEST(a_rank_is_away),      TEST(ranks_take_turns),         TEST(a_rank_is_stopped),
        TEST(a_rank_tests),        TEST(sends_are_absorbed),       TEST(a_thread_sends_late),
        TEST(a_file_is_slow),      TEST(a_generalised_request_is_open),
        TEST(a_short_message_is_held_up), TEST(a_long_message_is_on_its_way), TEST(a_spawned_job_is_away),
        TEST(a_caller_is_late)};
    int level = argc > 1 && strstr(argv[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    return run_tests(argc, argv, level, tests, COUNT(tests));
}
