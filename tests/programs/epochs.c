/* Two ranks or more: what locks and epochs keep apart, and that they need nothing of a busy target. */
#include "process.h"
#include "windows.h"

#include <pthread.h>

static int scaled(int count) { return sampled() ? count / 15 : count; }

static long get_long(const Window *w, int target, int index) {
    long value;
    MPI_Get(&value, 1, MPI_LONG, target, w->starts[target] + 8 * index, 1, MPI_LONG, w->win);
    MPI_Win_flush(target, w->win);
    return value;
}

static void put_long(const Window *w, int target, int index, long value) {
    MPI_Put(&value, 1, MPI_LONG, target, w->starts[target] + 8 * index, 1, MPI_LONG, w->win);
    MPI_Win_flush(target, w->win);
}

static long add_long(const Window *w, int target, int index, long value) {
    long old;
    MPI_Fetch_and_op(&value, &old, MPI_LONG, target, w->starts[target] + 8 * index, value ? MPI_SUM : MPI_NO_OP, w->win);
    MPI_Win_flush(target, w->win);
    return old;
}

/* Writers raise two counters one after the other, and readers must never see them differ. */
static void locks_exclude(void) {
    int turns = scaled(150);
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 16);
        for (int turn = 0; turn < turns; turn++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
            for (int i = 0; i < 2; i++) put_long(&w, 0, i, get_long(&w, 0, i) + 1);
            /* Long enough for those who wait to fall asleep. */
            if (turn == rank) usleep(8000);
            MPI_Win_unlock(0, w.win);
            turn % 2 ? MPI_Win_lock_all(0, w.win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
            CHECK_EQUAL(get_long(&w, 0, 0), get_long(&w, 0, 1));
            turn % 2 ? MPI_Win_unlock_all(w.win) : MPI_Win_unlock(0, w.win);
        }
        MPI_Barrier(WORLD);
        if (rank == 0) CHECK_EQUAL(*(long *)w.memory, turns * ranks);
        close_window(&w);
    }
}

static void spin_outside_mpi(volatile long *count, long goal) {
    while (*count < goal) {}
}

/* Rank 0 waits for the others' atomics with no MPI call, then by polling in each way that programs do. */
static void the_target_computes_or_polls(void) {
    enum { BYTES = 300000 };
    int turns = scaled(60);
    char *data = filled(BYTES, 1), *back = allocate(BYTES);
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 8 + BYTES);
        volatile long *count = (long *)w.memory;
        for (int way = 1; way <= 4; way++) {
            long goal = way * turns * (ranks - 1);
            for (int turn = 0; turn < turns && rank; turn++) {
                int bytes = turn % 20 ? 100 : BYTES;
                MPI_Win_lock(way == 2 || way == 3 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
                if (rank == 1) {
                    MPI_Put(data + turn % 20, bytes, MPI_BYTE, 0, w.starts[0] + 8, bytes, MPI_BYTE, w.win);
                    MPI_Win_flush(0, w.win);
                    MPI_Get(back, bytes, MPI_BYTE, 0, w.starts[0] + 8, bytes, MPI_BYTE, w.win);
                }
                add_long(&w, 0, 0, 1);
                MPI_Win_unlock(0, w.win);
                CHECK(rank != 1 || !memcmp(back, data + turn % 20, bytes));
            }
            if (rank == 0 && way == 1) spin_outside_mpi(count, goal);
            if (rank == 0 && (way == 2 || way == 3)) {
                MPI_Win_lock_all(0, w.win);
                while (way == 2 ? MPI_Win_sync(w.win), *count < goal : add_long(&w, 0, 0, 0) < goal) {}
                MPI_Win_unlock_all(w.win);
            }
            for (long seen = 0; rank == 0 && way == 4 && seen < goal;) {
                MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
                seen = *count;
                MPI_Win_unlock(0, w.win);
            }
            MPI_Barrier(WORLD);
        }
        close_window(&w);
    }
    free(data), free(back);
}

/* The target is late, and still writing its memory, when the origin makes its calls. */
static void nothing_lands_before_the_target_opens_its_epoch(void) {
    enum { BYTES = 40000 };
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, BYTES);
        for (int round = 0; round < 9; round++) {
            Epoch epoch = round % LOCK;
            int bytes = round / LOCK == 1 ? 8 : BYTES;
            char *data = filled(bytes, round);
            if (rank == 1) usleep(4000), memset(w.memory, 0, BYTES);
            begin(&w, epoch);
            if (rank == 0) MPI_Put(data, bytes, MPI_BYTE, 1, w.starts[1], bytes, MPI_BYTE, w.win);
            end(&w, epoch);
            if (rank == 1) CHECK_FILLED(w.memory, bytes, round);
            free(data);
        }
        close_window(&w);
    }
}

/* What a third rank put before a fence must be there for a get just after it. */
static void a_fence_orders_everyones_accesses(void) {
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 8);
        MPI_Win_fence(0, w.win);
        for (long round = 1, seen; round <= scaled(200); round++) {
            if (rank == round % ranks) MPI_Put(&round, 1, MPI_LONG, 0, w.starts[0], 1, MPI_LONG, w.win);
            MPI_Win_fence(0, w.win);
            MPI_Get(&seen, 1, MPI_LONG, 0, w.starts[0], 1, MPI_LONG, w.win);
            MPI_Win_fence(0, w.win);
            CHECK_EQUAL(seen, round);
        }
        close_window(&w);
    }
}

static MPI_Group only(int member) {
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

static void an_origin_that_runs_ahead_waits_for_each_post(void) {
    MPI_Group other = only(!rank);
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 8);
        for (long round = 1; round <= scaled(300) && rank < 2; round++) {
            if (rank == 0) {
                MPI_Win_start(other, 0, w.win);
                MPI_Put(&round, 1, MPI_LONG, 1, w.starts[1], 1, MPI_LONG, w.win);
                MPI_Win_complete(w.win);
                continue;
            }
            CHECK_EQUAL(*(long *)w.memory, round - 1);
            MPI_Win_post(other, 0, w.win);
            for (int over = 0; !over;) MPI_Win_test(w.win, &over);
            if (round % 50 == 0) usleep(1000);
        }
        close_window(&w);
    }
    MPI_Group_free(&other);
}

/* The orders are far more than the bound, and the target cannot carry out any until it lets go of its lock. */
static void memory_stays_bounded_behind_a_held_lock(void) {
    enum { BYTES = 2000, BOUND_KIB = 32 << 10 };
    static double ones[BYTES / 8] = {1};
    int count = sampled() ? 1000 : 60000;
    Window w = open_window(CREATED, BYTES);
    long long before = field_of("/proc/self/status", "VmHWM:", 10);
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
    MPI_Barrier(WORLD);
    if (rank == 0) usleep(300000);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
    for (int i = 0; i < count && rank == 1; i++) MPI_Accumulate(ones, BYTES / 8, MPI_DOUBLE, 0, 0, BYTES / 8, MPI_DOUBLE, MPI_SUM, w.win);
    if (rank == 0) CHECK(*(double *)w.memory == 0);
    if (rank < 2) MPI_Win_unlock(0, w.win);
    MPI_Barrier(WORLD);
    CHECK(rank || *(double *)w.memory == count);
    CHECK_THAT(field_of("/proc/self/status", "VmHWM:", 10) - before, <, BOUND_KIB);
    close_window(&w);
}

static void *count_everywhere(void *window) {
    for (int turn = 0; turn < scaled(90) * ranks; turn++) add_long(window, turn % ranks, 0, 1);
    return NULL;
}

static void threads_share_an_epoch(void) {
    pthread_t threads[3];
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 8);
        begin(&w, LOCK_ALL);
        for (int i = 0; i < COUNT(threads); i++) CHECK_EQUAL(pthread_create(&threads[i], NULL, count_everywhere, &w), 0);
        for (int i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
        end(&w, LOCK_ALL);
        CHECK_EQUAL(*(long *)w.memory, COUNT(threads) * scaled(90) * ranks);
        close_window(&w);
    }
}

TESTS_WITH(MPI_THREAD_MULTIPLE, TEST(memory_stays_bounded_behind_a_held_lock), TEST(locks_exclude),
           TEST(the_target_computes_or_polls), TEST(nothing_lands_before_the_target_opens_its_epoch),
           TEST(a_fence_orders_everyones_accesses), TEST(an_origin_that_runs_ahead_waits_for_each_post),
           TEST(threads_share_an_epoch))
