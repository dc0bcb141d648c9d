/* Two ranks under MPI_THREAD_MULTIPLE. */
#include "traffic.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 4 };

static void in_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    int numbers[THREADS];
    for (int i = 1; i < THREADS; i++) {
        numbers[i] = i;
        CHECK_EQUAL(pthread_create(&threads[i], NULL, body, &numbers[i]), 0);
    }
    body(&(int){0});
    for (int i = 1; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static int scaled(int count) { return sampled() ? count / 10 : count; }

static void *traffic_on_own_tags(void *number) {
    int me = *(int *)number;
    for (int round = 0; round < scaled(20); round++) random_traffic(WORLD, round * THREADS + me, 3 * me, false);
    return NULL;
}

static void threads_share_a_communicator(void) { in_threads(traffic_on_own_tags); }

static MPI_Comm parents[THREADS];

static void *traffic_on_own_communicators(void *number) {
    int me = *(int *)number, sum;
    for (int round = 0; round < scaled(10); round++) {
        MPI_Comm comm;
        MPI_Comm_dup(parents[me], &comm);
        random_traffic(comm, round * THREADS + me, 0, true);
        MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQUAL(sum, me * ranks);
        MPI_Comm_free(&comm);
    }
    return NULL;
}

static void threads_make_communicators_at_once(void) {
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &parents[i]);
    in_threads(traffic_on_own_communicators);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&parents[i]);
}

/* Each thread's message is often taken off the fabric by another thread, which must then wake it. */
static void *blocking_ping_pong(void *number) {
    int me = *(int *)number;
    for (int turn = 0; turn < scaled(1000); turn++) {
        if (turn % 97 == 0) usleep(2000);
        if ((turn + rank) % 2) send_pattern(turn % 70, turn, !rank, me);
        else receive_pattern(turn % 70, turn, !rank, me);
    }
    return NULL;
}

static void no_blocked_thread_is_forgotten(void) { in_threads(blocking_ping_pong); }

static atomic_long received_sum;

static void *produce_or_consume(void *number) {
    for (long value = 1; value <= scaled(5000); value++) {
        if (*(int *)number % 2) {
            MPI_Send(&value, 1, MPI_LONG, value % 2, 0, WORLD);
            continue;
        }
        MPI_Message message;
        long received;
        MPI_Mprobe(MPI_ANY_SOURCE, 0, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&received, 1, MPI_LONG, &message, MPI_STATUS_IGNORE);
        received_sum += received;
    }
    return NULL;
}

static void each_message_goes_to_exactly_one_thread(void) {
    in_threads(produce_or_consume);
    long expected = 0;
    for (long value = 2 - rank; value <= scaled(5000); value += 2) expected += value * THREADS;
    CHECK_EQUAL(received_sum, expected);
}

static MPI_Request waited_for;

static void *wait_or_cancel(void *number) {
    if (*(int *)number == 0) {
        MPI_Status status;
        int cancelled;
        MPI_Request request = waited_for;
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
    } else if (*(int *)number == 1) {
        usleep(50000);
        MPI_Cancel(&waited_for);
    }
    return NULL;
}

static void cancelling_wakes_the_thread_that_waits(void) {
    MPI_Irecv(NULL, 0, MPI_BYTE, !rank, 0, WORLD, &waited_for);
    in_threads(wait_or_cancel);
}

TESTS_WITH(MPI_THREAD_MULTIPLE, TEST(threads_share_a_communicator), TEST(threads_make_communicators_at_once),
           TEST(no_blocked_thread_is_forgotten), TEST(each_message_goes_to_exactly_one_thread),
           TEST(cancelling_wakes_the_thread_that_waits))
