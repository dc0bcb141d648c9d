/* Two ranks: partitioned and generalised requests, and flushing buffered sends. */
#include "check.h"
#include <pthread.h>

enum { BYTES = 12 << 16 };

static void await_partition(MPI_Request request, int partition) {
    for (int arrived = 0; !arrived;) MPI_Parrived(request, partition, &arrived);
}

/* The sender has 4 partitions and the receiver 3. */
static void partitions_arrive_as_they_are_ready(void) {
    char *data = allocate(BYTES);
    MPI_Request request;
    MPI_Status status;
    int flag, count;
    if (rank == 0) MPI_Psend_init(data, 4, BYTES / 4, MPI_BYTE, 1, 7, WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, 3, BYTES / 12, MPI_INT, 0, 7, WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 3; round++) {
        MPI_Start(&request);
        if (rank == 0) {
            fill(data, BYTES, round);
            MPI_Pready_range(2, 3, request);
            MPI_Barrier(WORLD);
            MPI_Pready_list(2, (int[]){1, 0}, request);
        } else {
            await_partition(request, 2);
            MPI_Parrived(request, 1, &flag);
            CHECK(!flag);
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, &status);
            CHECK(!flag);
            MPI_Barrier(WORLD);
        }
        MPI_Wait(&request, &status);
        CHECK_FILLED(data, BYTES, round);
        MPI_Get_count(&status, MPI_BYTE, &count);
        CHECK(rank == 0 || (count == BYTES && status.MPI_SOURCE == 0 && status.MPI_TAG == 7));
    }
    MPI_Request_free(&request);
}

static void partitioned_requests_match_in_the_order_they_were_made(void) {
    int values[2][2] = {{1, 2}, {3, 4}}, into[2][2] = {0};
    MPI_Request sends[2], receives[2];
    for (int i = 0; i < 2; i++) MPI_Psend_init(values[i], 2, 1, MPI_INT, !rank, 0, WORLD, MPI_INFO_NULL, &sends[i]);
    for (int i = 0; i < 2; i++) MPI_Precv_init(into[i], 1, 2 - i, MPI_INT, !rank, 0, WORLD, MPI_INFO_NULL, &receives[i]);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Pready(0, sends[0]), MPI_ERR_REQUEST);
    for (int i = 1; i >= 0; i--) {
        MPI_Start(&sends[i]);
        MPI_Pready(0, sends[i]);
        CHECK_ERROR(MPI_Pready(0, sends[i]), MPI_ERR_ARG);
        CHECK_ERROR(MPI_Pready(2, sends[i]), MPI_ERR_ARG);
        MPI_Pready(1, sends[i]);
    }
    MPI_Startall(2, receives);
    CHECK_EQUAL(MPI_Waitall(2, sends, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    CHECK_EQUAL(MPI_Wait(&receives[0], MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_ERROR(MPI_Wait(&receives[1], MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(into[0][0] == 1 && into[0][1] == 2 && into[1][0] == 3 && into[1][1] == 0);
}

static void an_empty_partition_arrives_only_once_it_is_ready(void) {
    MPI_Request requests[2];
    int arrived;
    MPI_Psend_init(NULL, 1, 0, MPI_INT, rank, 1, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(NULL, 1, 0, MPI_INT, rank, 1, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Parrived(requests[1], 0, &arrived);
    CHECK(!arrived);
    MPI_Pready(0, requests[0]);
    await_partition(requests[1], 0);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

typedef struct {
    int queries, frees, cancels, result;
} Calls;

static int query(void *state, MPI_Status *status) {
    Calls *calls = state;
    MPI_Status_set_elements(status, MPI_INT, 5);
    status->MPI_TAG = ++calls->queries;
    return calls->result;
}

static int release(void *state) { return ((Calls *)state)->frees++; }

static int cancel(void *state, int complete) {
    ((Calls *)state)->cancels += complete ? 10 : 1;
    return MPI_SUCCESS;
}

static MPI_Request generalised(Calls *calls) {
    MPI_Request request;
    MPI_Grequest_start(query, release, cancel, calls, &request);
    return request;
}

static void *complete_later(void *request) {
    usleep(50000);
    MPI_Grequest_complete(*(MPI_Request *)request);
    return NULL;
}

static void generalised_requests_call_back_at_the_right_times(void) {
    Calls calls = {0}, freed = {0}, failing = {.result = MPI_ERR_IO};
    MPI_Request request = generalised(&calls), copy;
    MPI_Status statuses[2];
    pthread_t thread;
    int flag, count;
    MPI_Cancel(&request);
    MPI_Test(&request, &flag, statuses);
    CHECK(!flag && calls.cancels == 1 && calls.queries == 0);
    MPI_Grequest_complete(request);
    MPI_Cancel(&request);
    MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    CHECK(flag && calls.cancels == 11 && calls.queries == 1 && calls.frees == 0);
    MPI_Wait(&request, statuses);
    MPI_Get_count(statuses, MPI_INT, &count);
    CHECK(count == 5 && statuses[0].MPI_TAG == 2 && calls.frees == 1 && request == MPI_REQUEST_NULL);

    copy = request = generalised(&freed);
    MPI_Request_free(&request);
    CHECK_EQUAL(freed.frees, 0);
    MPI_Grequest_complete(copy);
    CHECK(freed.frees == 1 && freed.queries == 0);

    MPI_Request pair[2] = {MPI_REQUEST_NULL, copy = generalised(&failing)};
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    pthread_create(&thread, NULL, complete_later, &copy);
    CHECK_ERROR(MPI_Waitall(2, pair, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[1].MPI_ERROR == MPI_ERR_IO && failing.frees == 1);
    pthread_join(thread, NULL);
}

static void a_flush_waits_only_for_its_own_buffer(void) {
    enum { LONG = 4 << 20 };
    char *data = filled(LONG, 3), *room = allocate(LONG + MPI_BSEND_OVERHEAD);
    MPI_Request flush;
    MPI_Comm own;
    void *detached;
    int size, done;
    MPI_Comm_dup(WORLD, &own);
    MPI_Comm_attach_buffer(own, room, LONG + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(data, LONG, MPI_BYTE, rank, 0, own);
    memset(data, 0, LONG);
    MPI_Buffer_iflush(&flush);
    MPI_Test(&flush, &done, MPI_STATUS_IGNORE);
    CHECK(done);
    MPI_Comm_iflush_buffer(own, &flush);
    MPI_Test(&flush, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Recv(data, LONG, MPI_BYTE, rank, 0, own, MPI_STATUS_IGNORE);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    CHECK_FILLED(data, LONG, 3);
    MPI_Buffer_flush();
    MPI_Comm_flush_buffer(own);
    MPI_Buffer_detach(&detached, &size);
    MPI_Comm_detach_buffer(own, &detached, &size);
    CHECK(detached == room && size == LONG + MPI_BSEND_OVERHEAD);
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Bsend(data, 1, MPI_BYTE, rank, 0, own), MPI_ERR_BUFFER);
}

TESTS_WITH(MPI_THREAD_MULTIPLE, TEST(partitions_arrive_as_they_are_ready),
           TEST(partitioned_requests_match_in_the_order_they_were_made),
           TEST(an_empty_partition_arrives_only_once_it_is_ready),
           TEST(generalised_requests_call_back_at_the_right_times), TEST(a_flush_waits_only_for_its_own_buffer))
