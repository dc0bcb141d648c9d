/* Which receive gets which message: order, wildcards, probes and cancelling. Any number of ranks from two. */
#include "buffers.h"

enum { MANY = 3 * COUNT(SOME_SIZES) };

static size_t size_of_message(int i) { return SOME_SIZES[i * 5 % COUNT(SOME_SIZES)]; }

typedef struct {
    Buffer buffers[MANY];
    MPI_Request requests[MANY];
} Batch;

/* Message i has tag i % tags, and large and small ones alternate. */
static void start_batch(Batch *batch, int to, int tags) {
    for (int i = 0; i < MANY; i++) {
        batch->buffers[i] = full_buffer(PLAIN, size_of_message(i), rank * MANY + i);
        MPI_Isend(OF(batch->buffers[i]), to, i % tags, WORLD, &batch->requests[i]);
    }
}

static void send_batch(int to, int tags) {
    Batch batch;
    start_batch(&batch, to, tags);
    MPI_Waitall(MANY, batch.requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MANY; i++) drop_buffer(&batch.buffers[i]);
}

static void posted_receives_match_in_order_whatever_their_wildcards(void) {
    Batch batch;
    MPI_Status statuses[MANY];
    for (int i = 0; i < MANY && rank == 0; i++) {
        batch.buffers[i] = blank_buffer(PLAIN, size_of_message(i));
        MPI_Irecv(OF(batch.buffers[i]), mix(i) & 1 ? MPI_ANY_SOURCE : 1, mix(i) & 2 ? MPI_ANY_TAG : 0, WORLD,
                  &batch.requests[i]);
    }
    MPI_Barrier(WORLD);
    if (rank == 1) send_batch(0, 1);
    if (rank != 0) return;
    MPI_Waitall(MANY, batch.requests, statuses);
    for (int i = 0; i < MANY; i++) {
        CHECK_STATUS(statuses[i], 1, 0, size_of_message(i));
        check_and_drop(&batch.buffers[i], size_of_message(i), MANY + i);
    }
}

static void messages_can_be_received_last_first(void) {
    if (rank == 1) send_batch(0, MANY);
    for (int i = MANY - 1; i >= 0 && rank == 0; i--) receive_pattern(size_of_message(i), MANY + i, 1, i);
}

static void any_source_keeps_each_senders_order(void) {
    if (rank != 0) send_batch(0, 3);
    if (rank != 0) return;
    int *next = allocate(ranks * sizeof(int));
    for (int left = (ranks - 1) * MANY; left; left--) {
        MPI_Status probed, status;
        int bytes;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &probed);
        MPI_Get_count(&probed, MPI_BYTE, &bytes);
        Buffer b = blank_buffer(PLAIN, bytes);
        MPI_Recv(OF(b), probed.MPI_SOURCE, MPI_ANY_TAG, WORLD, &status);
        int i = next[probed.MPI_SOURCE]++;
        CHECK_STATUS(probed, status.MPI_SOURCE, i % 3, size_of_message(i));
        CHECK_STATUS(status, probed.MPI_SOURCE, i % 3, size_of_message(i));
        check_and_drop(&b, bytes, probed.MPI_SOURCE * MANY + i);
    }
    free(next);
}

static void a_matched_probe_takes_the_message_out_of_the_queue(void) {
    if (rank == 1) send_batch(0, 1);
    if (rank != 0) return;
    MPI_Message messages[MANY];
    MPI_Status status;
    for (int i = 0; i < MANY; i++) {
        if (i % 2) MPI_Mprobe(1, 0, WORLD, &messages[i], &status);
        for (int found = i % 2; !found;) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &messages[i], &status);
        CHECK_STATUS(status, 1, 0, size_of_message(i));
    }
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    for (int i = MANY - 1; i >= 0; i--) {
        Buffer b = blank_buffer(i % KINDS, size_of_message(i));
        MPI_Request request;
        if (i % 2) MPI_Imrecv(OF(b), &messages[i], &request);
        if (i % 2) MPI_Wait(&request, &status);
        else MPI_Mrecv(OF(b), &messages[i], &status);
        CHECK_EQUAL(messages[i], MPI_MESSAGE_NULL);
        CHECK_STATUS(status, 1, 0, size_of_message(i));
        check_and_drop(&b, size_of_message(i), MANY + i);
    }
}

static void communicators_do_not_share_messages(void) {
    MPI_Comm reversed;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    int last = ranks - 1, found, value = 0;
    MPI_Status status;
    if (rank == 1) {
        MPI_Request request;
        MPI_Isend(&(int){1}, 1, MPI_INT, last, 0, reversed, &request);
        MPI_Send(&(int){2}, 1, MPI_INT, 0, 0, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 0) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK_EQUAL(value, 2);
        do MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &found, &status);
        while (!found);
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &status);
        CHECK_EQUAL(value, 1);
        CHECK_STATUS(status, last - 1, 0, sizeof value);
    }
    MPI_Comm_free(&reversed);
}

static bool cancel(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void a_cancelled_receive_leaves_the_message_for_the_next(void) {
    int values[3] = {0};
    MPI_Request requests[3];
    if (rank == 0) {
        MPI_Irecv(&values[0], 1, MPI_INT, 1, 0, WORLD, &requests[0]);
        MPI_Irecv(&values[1], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[1]);
        MPI_Irecv(&values[2], 1, MPI_INT, 1, 0, WORLD, &requests[2]);
        CHECK(cancel(&requests[1]) && cancel(&requests[0]));
    }
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Ssend(&(int){5}, 1, MPI_INT, 0, 0, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 0) CHECK(!cancel(&requests[2]) && values[0] == 0 && values[1] == 0 && values[2] == 5);
}

static void a_send_is_either_cancelled_or_delivered(void) {
    FOR_SOME_SIZES(bytes) {
        int cancelled;
        if (rank == 1) {
            Buffer b = full_buffer(PLAIN, bytes, 6);
            MPI_Request request;
            MPI_Isend(OF(b), 0, 0, WORLD, &request);
            cancelled = cancel(&request);
            drop_buffer(&b);
            MPI_Send(&cancelled, 1, MPI_INT, 0, 1, WORLD);
        } else if (rank == 0) {
            Buffer b = blank_buffer(PLAIN, bytes);
            MPI_Request request;
            MPI_Irecv(OF(b), 1, 0, WORLD, &request);
            MPI_Recv(&cancelled, 1, MPI_INT, 1, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQUAL(cancel(&request), cancelled);
            check_and_drop(&b, cancelled ? 0 : bytes, 6);
        }
        MPI_Barrier(WORLD);
    }
}

static void a_synchronous_send_completes_only_when_matched(void) {
    FOR_SOME_SIZES(bytes) {
        if (rank == 1) {
            Buffer b = full_buffer(PLAIN, bytes, 7);
            MPI_Request request;
            MPI_Issend(OF(b), 0, 0, WORLD, &request);
            /* The receiver has seen the message, and now sits stuck in another receive. */
            receive_pattern(0, 0, 0, 1);
            for (double start = MPI_Wtime(); MPI_Wtime() - start < 0.05;) CHECK(!is_complete(request));
            send_pattern(0, 0, 0, 1);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            drop_buffer(&b);
        } else if (rank == 0) {
            MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE);
            send_pattern(0, 0, 1, 1);
            receive_pattern(0, 0, 1, 1);
            receive_pattern(bytes, 7, 1, 0);
        }
    }
}

static void the_largest_tag(void) {
    int *largest, found;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest, &found);
    CHECK(found);
    CHECK_EQUAL(*largest, INT32_MAX);
    FOR_SOME_SIZES(bytes) {
        if (rank == 1) send_pattern(bytes, 8, 0, INT32_MAX);
        if (rank == 0) receive_pattern(bytes, 8, 1, INT32_MAX);
    }
}

TESTS(TEST(posted_receives_match_in_order_whatever_their_wildcards), TEST(messages_can_be_received_last_first),
      TEST(any_source_keeps_each_senders_order), TEST(a_matched_probe_takes_the_message_out_of_the_queue),
      TEST(communicators_do_not_share_messages), TEST(a_cancelled_receive_leaves_the_message_for_the_next),
      TEST(a_send_is_either_cancelled_or_delivered), TEST(a_synchronous_send_completes_only_when_matched),
      TEST(the_largest_tag))
