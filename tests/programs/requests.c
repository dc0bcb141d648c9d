/* Two ranks: the Wait and Test families, and persistent, freed and buffered requests. */
#include "buffers.h"

enum { N = 6, GO = 100 };

/* Completes at least one request, and returns how many, or MPI_UNDEFINED if none is active. */
typedef int Completer(MPI_Request *requests, int *indices, MPI_Status *statuses);

static int by_waitany(MPI_Request *requests, int *indices, MPI_Status *statuses) {
    MPI_Waitany(N, requests, indices, statuses);
    return *indices == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
}

static int by_testany(MPI_Request *requests, int *indices, MPI_Status *statuses) {
    for (int flag = 0; !flag;) MPI_Testany(N, requests, indices, &flag, statuses);
    return *indices == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
}

static int by_waitsome(MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int count;
    MPI_Waitsome(N, requests, &count, indices, statuses);
    return count;
}

static int by_testsome(MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int count = 0;
    while (!count) MPI_Testsome(N, requests, &count, indices, statuses);
    return count;
}

static void complete_one_by_one(Completer *complete) {
    MPI_Request requests[N];
    MPI_Status statuses[N];
    Buffer buffers[N];
    int indices[N];
    for (int i = 0; i < N; i++) {
        buffers[i] = blank_buffer(PLAIN, SOME_SIZES[i]);
        MPI_Irecv(OF(buffers[i]), 1, i, WORLD, &requests[i]);
    }
    for (int i = N - 1; i >= 0; i--) {
        send_pattern(0, 0, 1, GO);
        CHECK_EQUAL(complete(requests, indices, statuses), 1);
        CHECK_EQUAL(indices[0], i);
        CHECK_EQUAL(requests[i], MPI_REQUEST_NULL);
        CHECK_STATUS(statuses[0], 1, i, SOME_SIZES[i]);
        check_and_drop(&buffers[i], SOME_SIZES[i], i);
    }
    CHECK_EQUAL(complete(requests, indices, statuses), MPI_UNDEFINED);
}

static void any_and_some_report_exactly_what_arrived(void) {
    Completer *completers[] = {by_waitany, by_testany, by_waitsome, by_testsome};
    for (int each = 0; each < COUNT(completers); each++) {
        if (rank == 0) complete_one_by_one(completers[each]);
        for (int i = N - 1; i >= 0 && rank == 1; i--) {
            receive_pattern(0, 0, 0, GO);
            send_pattern(SOME_SIZES[i], i, 0, i);
        }
    }
}

static void testall_completes_all_or_none(void) {
    if (rank == 1) {
        send_pattern(4, 0, 0, 0);
        receive_pattern(0, 0, 0, GO);
        send_pattern(4, 1, 0, 1);
        return;
    }
    int values[2], flag;
    MPI_Request requests[3] = {[2] = MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    for (int i = 0; i < 2; i++) MPI_Irecv(&values[i], 1, MPI_INT, 1, i, WORLD, &requests[i]);
    while (!is_complete(requests[0])) {}
    MPI_Testall(3, requests, &flag, statuses);
    CHECK(!flag && requests[0] != MPI_REQUEST_NULL);
    MPI_Test(&requests[1], &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    send_pattern(0, 0, 1, GO);
    while (!flag) MPI_Testall(3, requests, &flag, statuses);
    for (int i = 0; i < 2; i++) {
        CHECK_STATUS(statuses[i], 1, i, 4);
        CHECK_FILLED(&values[i], 4, i);
        CHECK_EQUAL(requests[i], MPI_REQUEST_NULL);
    }
    CHECK_STATUS(statuses[2], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
}

static void waitall_says_which_request_failed(void) {
    for (int i = 0; i < 2 && rank == 1; i++) send_pattern(8, i, 0, i);
    if (rank == 1) return;
    char room[2][8];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Irecv(room[0], 8, MPI_BYTE, 1, 0, WORLD, &requests[0]);
    MPI_Irecv(room[1], 4, MPI_BYTE, 1, 1, WORLD, &requests[1]);
    CHECK_ERROR(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    CHECK_ERROR(statuses[0].MPI_ERROR, MPI_SUCCESS);
    CHECK_ERROR(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void persistent_requests_send_what_the_buffer_holds_at_each_start(void) {
    int (*inits[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
        MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    void *attached = allocate(8 << 20);
    MPI_Buffer_attach(attached, 8 << 20);
    FOR_SOME_SIZES(bytes)
        for (int mode = 0; mode < COUNT(inits); mode++) {
            Buffer out = blank_buffer(mode + 1, bytes);
            char *in = allocate(bytes);
            MPI_Request requests[2];
            MPI_Status statuses[2];
            MPI_Recv_init(in, bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, &requests[0]);
            inits[mode](OF(out), !rank, 0, WORLD, &requests[1]);
            for (int turn = 0; turn < 3; turn++) {
                MPI_Wait(&requests[0], &statuses[0]);
                CHECK_STATUS(statuses[0], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
                scatter_pattern(&out, out.data, bytes, 2 * turn + rank);
                MPI_Start(&requests[0]);
                MPI_Barrier(WORLD);
                MPI_Startall(1, &requests[1]);
                MPI_Waitall(2, requests, statuses);
                CHECK_STATUS(statuses[0], !rank, 0, bytes);
                CHECK_FILLED(in, bytes, 2 * turn + !rank);
            }
            for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
            drop_buffer(&out);
            free(in);
        }
    MPI_Buffer_detach(&attached, &(int){0});
    free(attached);
}

static void a_freed_send_still_arrives(void) {
    FOR_SOME_SIZES(bytes) {
        Buffer b = full_buffer(PLAIN, bytes, rank);
        MPI_Request request;
        MPI_Isend(OF(b), !rank, 0, WORLD, &request);
        MPI_Request_free(&request);
        CHECK_EQUAL(request, MPI_REQUEST_NULL);
        receive_pattern(bytes, !rank, !rank, 0);
        MPI_Barrier(WORLD);
        drop_buffer(&b);
    }
}

static void buffered_sends_need_no_receiver_but_do_need_room(void) {
    enum { BYTES = 1 << 20, ROOM = 2 * (BYTES + MPI_BSEND_OVERHEAD) };
    void *attached = allocate(ROOM), *detached, *too_much = allocate(ROOM + 1);
    int size;
    MPI_Buffer_attach(attached, ROOM);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Bsend(too_much, ROOM + 1, MPI_BYTE, !rank, 0, WORLD), MPI_ERR_BUFFER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    for (int tag = 0; tag < 2; tag++) {
        Buffer b = full_buffer(PLAIN, BYTES, tag);
        MPI_Bsend(OF(b), !rank, tag, WORLD);
        drop_buffer(&b);
    }
    MPI_Barrier(WORLD);
    for (int tag = 1; tag >= 0; tag--) receive_pattern(BYTES, tag, !rank, tag);
    MPI_Buffer_detach(&detached, &size);
    CHECK(detached == attached && size == ROOM);
    free(attached);
    free(too_much);
}

TESTS(TEST(any_and_some_report_exactly_what_arrived), TEST(testall_completes_all_or_none),
      TEST(waitall_says_which_request_failed), TEST(persistent_requests_send_what_the_buffer_holds_at_each_start),
      TEST(a_freed_send_still_arrives), TEST(buffered_sends_need_no_receiver_but_do_need_room))
