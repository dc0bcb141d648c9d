/* Two ranks or more: what a window says of itself, and what it refuses. */
#include "windows.h"

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    return found ? value : NULL;
}

static int count_deletion(MPI_Win win, int key, void *value, void *state) {
    (void)win, (void)key, (void)state;
    ++*(int *)value;
    return MPI_SUCCESS;
}

static void attributes_names_and_hints(void) {
    const int FLAVORS[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC, MPI_WIN_FLAVOR_CREATE,
                           MPI_WIN_FLAVOR_SHARED};
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 100 + rank);
        CHECK_EQUAL(attribute(w.win, MPI_WIN_BASE), flavour == DYNAMIC ? MPI_BOTTOM : w.memory);
        CHECK_EQUAL(*(MPI_Aint *)attribute(w.win, MPI_WIN_SIZE), flavour == DYNAMIC ? 0 : 100 + rank);
        CHECK_EQUAL(*(int *)attribute(w.win, MPI_WIN_DISP_UNIT), 1);
        CHECK_EQUAL(*(int *)attribute(w.win, MPI_WIN_CREATE_FLAVOR), FLAVORS[flavour]);
        CHECK_EQUAL(*(int *)attribute(w.win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);

        char text[MPI_MAX_OBJECT_NAME];
        int key, found, deletions = 0;
        MPI_Info info;
        MPI_Win_set_name(w.win, "grid");
        MPI_Win_get_name(MPI_Win_fromint(MPI_Win_toint(w.win)), text, &(int){0});
        CHECK(!strcmp(text, "grid"));
        MPI_Win_set_info(w.win, MPI_INFO_NULL);
        MPI_Win_get_info(w.win, &info);
        MPI_Info_get_string(info, "accumulate_ordering", &(int){sizeof text}, text, &found);
        CHECK(found && !strcmp(text, "rar,raw,war,waw"));
        MPI_Info_set(info, "accumulate_ordering", "none");
        MPI_Info_set(info, "colour", "green");
        MPI_Win_set_info(w.win, info);
        MPI_Info_free(&info);
        MPI_Win_get_info(w.win, &info);
        MPI_Info_get_string(info, "accumulate_ordering", &(int){sizeof text}, text, &found);
        CHECK(found && !strcmp(text, "none"));
        MPI_Info_get_string(info, "colour", &(int){sizeof text}, text, &found);
        CHECK(!found);
        MPI_Info_free(&info);

        MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
        MPI_Win_set_attr(w.win, key, &deletions);
        MPI_Win_delete_attr(w.win, key);
        CHECK(deletions == 1 && !attribute(w.win, key));
        MPI_Win_set_attr(w.win, key, &deletions);
        CHECK_EQUAL(attribute(w.win, key), &deletions);
        MPI_Win_free_keyval(&key);
        close_window(&w);
        CHECK_EQUAL(deletions, 2);
    }
}

static void each_target_has_its_own_unit(void) {
    char memory[200] = "";
    int next = (rank + 1) % ranks;
    MPI_Win win;
    MPI_Win_create_c(memory, sizeof memory, rank + 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put_c("x", 1, MPI_CHAR, next, 3, 1, MPI_CHAR, win);
    MPI_Put("y", 1, MPI_CHAR, MPI_PROC_NULL, 3, 1, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    CHECK_EQUAL(memory[3 * (rank + 1)], 'x');
    MPI_Win_free(&win);
}

/* Rank r has r longs, so rank 0 has none. */
static void shared_memory_is_loaded_and_stored(void) {
    MPI_Comm node;
    MPI_Info apart;
    int me, size, unit;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &me);
    MPI_Comm_size(node, &size);
    MPI_Info_create(&apart);
    MPI_Info_set(apart, "alloc_shared_noncontig", "true");
    for (int adjacent = 0; adjacent < 2; adjacent++) {
        long *mine, *theirs, *first;
        MPI_Aint bytes;
        MPI_Win win;
        MPI_Win_allocate_shared(me * 8, 8, adjacent ? MPI_INFO_NULL : apart, node, &mine, &win);
        for (int i = 0; i < me; i++) mine[i] = 100 * me + i;
        MPI_Win_fence(0, win);
        MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
        CHECK_EQUAL(bytes, size > 1 ? 8 : 0);
        for (int other = 1; other < size; other++) {
            MPI_Win_shared_query(win, other, &bytes, &unit, &theirs);
            CHECK(bytes == other * 8 && unit == 8 && theirs[other - 1] == 101 * other - 1);
            CHECK(!adjacent || theirs == first + other * (other - 1) / 2);
        }
        MPI_Win_free(&win);
    }
    MPI_Info_free(&apart);
    MPI_Comm_free(&node);
}

static void bad_arguments_get_their_class_and_write_nothing(void) {
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 64);
        MPI_Win win = w.win;
        int other = (rank + 1) % ranks, data[32] = {1, 1};
        MPI_Aint at = w.starts[other];
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        CHECK_ERROR(MPI_Put(data, 1, MPI_INT, other, at, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_unlock(other, win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_flush(other, win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_flush_local_all(win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_lock(7, other, 0, win), MPI_ERR_LOCKTYPE);
        CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, other, MPI_MODE_NOPUT, win), MPI_ERR_ASSERT);
        CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, ranks, 0, win), MPI_ERR_RANK);
        CHECK_ERROR(MPI_Win_attach(win, w.memory + 8, 8), flavour == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR);

        MPI_Win_lock(MPI_LOCK_SHARED, other, 0, win);
        CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, other, 0, win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
        CHECK_ERROR(MPI_Put(data, 1, MPI_INT, other, -1, 1, MPI_INT, win), MPI_ERR_DISP);
        CHECK_ERROR(MPI_Put(data, 1, MPI_INT, other, at, -1, MPI_INT, win), MPI_ERR_COUNT);
        CHECK_ERROR(MPI_Put(data, 2, MPI_INT, other, at, 1, MPI_INT, win), MPI_ERR_TRUNCATE);
        CHECK_ERROR(MPI_Get(data, 1, MPI_INT, other, at, 2, MPI_INT, win), MPI_ERR_TRUNCATE);
        CHECK_ERROR(MPI_Accumulate(data, 1, MPI_FLOAT, other, at, 1, MPI_FLOAT, MPI_BXOR, win), MPI_ERR_OP);
        CHECK_ERROR(MPI_Compare_and_swap(data, data + 1, data + 2, MPI_FLOAT, other, at, win), MPI_ERR_TYPE);
        /* Only the target knows what it has attached, so there the flush reports the error. */
        int code = MPI_Put(data, 2, MPI_INT, other, at + 60, 2, MPI_INT, win);
        CHECK_ERROR(flavour == DYNAMIC ? MPI_Win_flush(other, win) : code, MPI_ERR_RMA_RANGE);
        MPI_Win_unlock(other, win);
        MPI_Barrier(WORLD);
        for (int i = 0; i < 64; i++) CHECK_EQUAL(w.memory[i], 0);
        close_window(&w);
    }
}

static void a_fence_begins_an_epoch_only_if_an_operation_follows(void) {
    Window w = open_window(ALLOCATED, 8);
    int other = (rank + 1) % ranks, value;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, w.win);
    MPI_Get(&value, 1, MPI_INT, other, 0, 1, MPI_INT, w.win);
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, other, 0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_lock_all(0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win), MPI_ERR_RMA_SYNC);
    MPI_Win_fence(0, w.win);
    CHECK_EQUAL(MPI_Win_lock(MPI_LOCK_SHARED, other, 0, w.win), MPI_SUCCESS);
    MPI_Win_unlock(other, w.win);
    CHECK_ERROR(MPI_Get(&value, 1, MPI_INT, other, 0, 1, MPI_INT, w.win), MPI_ERR_RMA_SYNC);
    close_window(&w);
}

/* As under MPICH, and so only in its ABI. */
static void objects_without_a_handler_borrow_the_worlds(void) {
#ifndef MPI_ABI_VERSION
    Window w = open_window(CREATED, 8);
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_unlock_all(w.win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Comm_size(copy, NULL), MPI_ERR_ARG);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&copy);
    close_window(&w);
#endif
}

static void detached_memory_is_out_of_reach(void) {
    enum { BYTES = 100000 };
    Window w = open_window(DYNAMIC, BYTES);
    char *data = filled(BYTES, 1);
    int other = (rank + 1) % ranks;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_detach(w.win, w.memory), MPI_SUCCESS);
    CHECK_ERROR(MPI_Win_detach(w.win, w.memory), MPI_ERR_BASE);
    begin(&w, LOCK_ALL);
    for (int bytes = 10; bytes <= BYTES; bytes *= 100) {
        MPI_Put(data, bytes, MPI_BYTE, other, w.starts[other], bytes, MPI_BYTE, w.win);
        CHECK_ERROR(MPI_Win_flush(other, w.win), MPI_ERR_RMA_RANGE);
        MPI_Get(data, bytes, MPI_BYTE, other, w.starts[other], bytes, MPI_BYTE, w.win);
        CHECK_ERROR(MPI_Win_flush(other, w.win), MPI_ERR_RMA_RANGE);
    }
    end(&w, LOCK_ALL);
    CHECK_FILLED(data, BYTES, 1);
    CHECK_EQUAL(w.memory[0], 0);
    close_window(&w);
    free(data);
}

static MPI_Win blamed;
static int reported;

static void note_error(MPI_Win *win, int *code, ...) { blamed = *win, reported = class_of(*code); }

static void a_handler_hears_of_its_window(void) {
    Window w = open_window(CREATED, 8);
    MPI_Errhandler handler, attached;
    MPI_Win_create_errhandler(note_error, &handler);
    MPI_Win_set_errhandler(w.win, handler);
    MPI_Win_get_errhandler(w.win, &attached);
    CHECK_EQUAL(attached, handler);
    MPI_Errhandler_free(&handler);
    MPI_Errhandler_free(&attached);
    MPI_Win_unlock(0, w.win);
    CHECK(blamed == w.win && reported == MPI_ERR_RMA_SYNC);
    MPI_Win_call_errhandler(w.win, MPI_ERR_OTHER);
    CHECK_EQUAL(reported, MPI_ERR_OTHER);
    close_window(&w);
}

static void all_ranks_hear_when_one_cannot_make_its_part(void) {
    void *memory;
    MPI_Win win;
    MPI_Aint bytes = rank == 1 ? (MPI_Aint)1 << 50 : 8;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &memory, &win), MPI_ERR_NO_MEM);
    int expected = on_one_node() ? MPI_ERR_NO_MEM : MPI_ERR_RMA_SHARED;
    CHECK_ERROR(MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &memory, &win), expected);
    CHECK_ERROR(MPI_Win_allocate(-1, 1, MPI_INFO_NULL, WORLD, &memory, &win), MPI_ERR_SIZE);
    CHECK_ERROR(MPI_Win_allocate(8, 0, MPI_INFO_NULL, WORLD, &memory, &win), MPI_ERR_DISP);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

TESTS(TEST(attributes_names_and_hints), TEST(each_target_has_its_own_unit), TEST(shared_memory_is_loaded_and_stored),
      TEST(bad_arguments_get_their_class_and_write_nothing), TEST(detached_memory_is_out_of_reach),
      TEST(a_fence_begins_an_epoch_only_if_an_operation_follows), TEST(objects_without_a_handler_borrow_the_worlds),
      TEST(a_handler_hears_of_its_window), TEST(all_ranks_hear_when_one_cannot_make_its_part))
