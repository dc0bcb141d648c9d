/* Communicators on different lanes. Run with WEFT_LANES=3 or more, on two ranks. */
#include "check.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

enum { COMMS = 5, LONG_ENOUGH_TO_SLEEP = 30000 };

static MPI_Comm comms[COMMS];

static void duplicate_all(void) {
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(WORLD, &comms[i]);
}

static void free_all(void) {
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
}

static sem_t trapped, released;
static char *page;

static void hold_inside_mpi(int signal) {
    (void)signal;
    struct timespec deadline = {time(NULL) + 40, 0};
    sem_post(&trapped);
    if (sem_timedwait(&released, &deadline)) _exit(3);
    mprotect(page, 1, PROT_READ);
}

static void *send_the_page(void *unused) {
    MPI_Send(page, 1, MPI_INT, 1 - rank, 0, comms[0]);
    return unused;
}

/* One thread stops in the middle of a send, while the library reads its buffer. */
static void a_thread_inside_mpi_does_not_hold_up_another_communicator(void) {
    duplicate_all();
    page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sem_init(&trapped, 0, 0);
    sem_init(&released, 0, 0);
    signal(SIGSEGV, hold_inside_mpi);
    int got = -1;
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - rank, 0, &got, 1, MPI_INT, 1 - rank, 0, comms[0], MPI_STATUS_IGNORE);
    pthread_t sender;
    pthread_create(&sender, NULL, send_the_page, NULL);
    sem_wait(&trapped);
    for (int round = 0; round < 3; round++) {
        MPI_Request both[2];
        MPI_Irecv(&got, 1, MPI_INT, 1 - rank, 0, comms[1], &both[0]);
        if (rank == 0) usleep(LONG_ENOUGH_TO_SLEEP);
        MPI_Isend(&round, 1, MPI_INT, 1 - rank, 0, comms[1], &both[1]);
        MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
        CHECK_EQUAL(got, round);
        MPI_Allreduce(&round, &got, 1, MPI_INT, MPI_SUM, comms[1]);
        CHECK_EQUAL(got, 2 * round);
    }
    sem_post(&released);
    pthread_join(sender, NULL);
    signal(SIGSEGV, SIG_DFL);
    MPI_Recv(&got, 1, MPI_INT, 1 - rank, 0, comms[0], MPI_STATUS_IGNORE);
    CHECK_EQUAL(got, 0);
    free_all();
}

typedef enum { WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, FORMS } Form;

/* Returns how many requests it completed. */
static int complete_some(Form form, MPI_Request *requests) {
    int count = 0, flag = 1, indices[COMMS];
    switch (form) {
    case WAITALL: return MPI_Waitall(COMMS, requests, MPI_STATUSES_IGNORE), COMMS;
    case TESTALL: return MPI_Testall(COMMS, requests, &flag, MPI_STATUSES_IGNORE), flag * COMMS;
    case WAITANY: return MPI_Waitany(COMMS, requests, indices, MPI_STATUS_IGNORE), 1;
    case TESTANY: return MPI_Testany(COMMS, requests, indices, &flag, MPI_STATUS_IGNORE), flag;
    case WAITSOME: return MPI_Waitsome(COMMS, requests, &count, indices, MPI_STATUSES_IGNORE), count;
    default: return MPI_Testsome(COMMS, requests, &count, indices, MPI_STATUSES_IGNORE), count;
    }
}

/* The sender goes on only when its last message has been seen, unless the form waits for all. */
static void one_call_completes_requests_of_every_lane(void) {
    duplicate_all();
    for (Form form = 0; form < FORMS; form++) {
        int got[COMMS];
        MPI_Request requests[COMMS];
        for (int i = COMMS - 1; i >= 0 && rank == 0; i--) {
            if (i % 2) usleep(LONG_ENOUGH_TO_SLEEP);
            MPI_Send(&(int){100 * form + i}, 1, MPI_INT, 1, 0, comms[i]);
            if (form >= WAITANY) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        }
        if (rank == 0) continue;
        for (int i = 0; i < COMMS; i++) MPI_Irecv(&got[i], 1, MPI_INT, 0, 0, comms[i], &requests[i]);
        for (int done = 0, more; done < COMMS; done += more)
            if ((more = complete_some(form, requests)) && form >= WAITANY) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        for (int i = 0; i < COMMS; i++) {
            CHECK_EQUAL(got[i], 100 * form + i);
            CHECK_EQUAL(requests[i], MPI_REQUEST_NULL);
        }
    }
    free_all();
}

static void add(void *in, void *out, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)out)[i] += ((int *)in)[i];
}

static void *start_reduction(void *request) {
    static int mine = 5, sum;
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    MPI_Iallreduce(&mine, &sum, 1, MPI_INT, op, comms[0], request);
    MPI_Op_free(&op);
    return &sum;
}

/* Rank 1 starts on one thread and sleeps on another, on a lane that has nothing to do with the reduction. */
static void a_sleeper_runs_user_code_for_another_lane(void) {
    duplicate_all();
    MPI_Request request;
    void *sum;
    pthread_t starter;
    if (rank == 0) usleep(LONG_ENOUGH_TO_SLEEP);
    pthread_create(&starter, NULL, start_reduction, &request);
    pthread_join(starter, &sum);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, comms[1], MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, comms[1]);
    CHECK_EQUAL(*(int *)sum, 10);
    free_all();
}

static void a_sleeper_relieves_a_sender_on_another_lane(void) {
    enum { BYTES = 20 << 20 };
    duplicate_all();
    char *data = filled(BYTES, rank);
    for (int i = 0; i < COMMS - 1; i++) {
        if (rank == 0) {
            usleep(LONG_ENOUGH_TO_SLEEP);
            MPI_Send(data, BYTES, MPI_BYTE, 1, 0, comms[i]);
            MPI_Send(NULL, 0, MPI_BYTE, 1, 0, comms[i + 1]);
        } else {
            MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, comms[i + 1], MPI_STATUS_IGNORE);
            MPI_Recv(data, BYTES, MPI_BYTE, 0, 0, comms[i], MPI_STATUS_IGNORE);
        }
        CHECK_FILLED(data, BYTES, 0);
    }
    free(data);
    free_all();
}

static void buffered_sends_and_claimed_messages_keep_their_lanes(void) {
    enum { BYTES = 3 << 20, ROOM = COMMS * (BYTES + MPI_BSEND_OVERHEAD) };
    duplicate_all();
    char *data = allocate(BYTES), *room = allocate(ROOM);
    MPI_Buffer_attach(room, ROOM);
    for (int i = 0; i < COMMS; i++) {
        fill(data, BYTES, i);
        MPI_Bsend(data, BYTES, MPI_BYTE, 1 - rank, 0, comms[i]);
    }
    MPI_Request flush;
    MPI_Buffer_iflush(&flush);
    MPI_Message messages[COMMS];
    for (int i = 0; i < COMMS; i++) MPI_Mprobe(1 - rank, 0, comms[i], &messages[i], MPI_STATUS_IGNORE);
    for (int i = COMMS - 1; i >= 0; i--) {
        MPI_Mrecv(data, BYTES, MPI_BYTE, &messages[i], MPI_STATUS_IGNORE);
        CHECK_FILLED(data, BYTES, i);
    }
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&room, &(int){0});
    free(room);
    free(data);
    free_all();
}

static void stale_requests_are_errors_on_every_lane(void) {
    duplicate_all();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < COMMS; i++) {
        MPI_Request request, stale;
        MPI_Irecv(NULL, 0, MPI_INT, rank, 0, comms[i], &request);
        MPI_Send(NULL, 0, MPI_INT, rank, 0, comms[i]);
        stale = request;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_ERROR(MPI_Wait(&stale, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
        CHECK_ERROR(MPI_Waitall(1, &stale, MPI_STATUSES_IGNORE), MPI_ERR_REQUEST);
        CHECK_ERROR(MPI_Waitany(1, &stale, &(int){0}, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    }
    free_all();
}

TESTS_WITH(MPI_THREAD_MULTIPLE, TEST(a_thread_inside_mpi_does_not_hold_up_another_communicator),
           TEST(one_call_completes_requests_of_every_lane), TEST(a_sleeper_runs_user_code_for_another_lane),
           TEST(a_sleeper_relieves_a_sender_on_another_lane), TEST(buffered_sends_and_claimed_messages_keep_their_lanes),
           TEST(stale_requests_are_errors_on_every_lane))
