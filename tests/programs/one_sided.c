/* Any number of ranks: what one-sided calls move and combine, on every kind of window and epoch. */
#include "buffers.h"
#include "windows.h"

#define NEXT ((rank + 1) % ranks)
#define PREVIOUS ((rank + ranks - 1) % ranks)

/* One epoch puts a pattern in the next rank's window, and another gets it back. */
static void there_and_back(const Window *w, Epoch epoch, size_t bytes, Kind own, Kind remote, uint64_t seed) {
    Buffer out = full_buffer(own, bytes, seed + rank), in = blank_buffer((own + 1) % KINDS, bytes);
    Buffer image = blank_buffer(remote, bytes);
    MPI_Aint at = w->starts[NEXT] + (image.data - image.block);
    memcpy(w->memory, image.block, image.span);
    begin(w, epoch);
    MPI_Put(OF(out), NEXT, at, image.count, image.type, w->win);
    end(w, epoch);
    drop_buffer(&out);
    memcpy(image.block, w->memory, image.span);
    begin(w, epoch);
    MPI_Get(OF(in), NEXT, at, image.count, image.type, w->win);
    end(w, epoch);
    check_and_drop(&in, bytes, seed + rank);
    check_and_drop(&image, bytes, seed + PREVIOUS);
}

static void puts_and_gets_move_exactly_their_bytes(void) {
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 3 << 20);
        uint64_t state = flavour;
        for (int round = 0; round < (sampled() ? 18 : 150); round++) {
            size_t bytes = random_below(&state, 2 << random_below(&state, sampled() ? 18 : 20));
            Kind own = random_below(&state, KINDS), remote = random_below(&state, KINDS);
            there_and_back(&w, round % EPOCHS, bytes, own, remote, round * ranks);
        }
        close_window(&w);
    }
}

/* A flush must leave the data where the target's own loads see it, even with no unlock. */
static void a_flush_makes_puts_visible(void) {
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, 1500000);
        MPI_Win_lock_all(0, w.win);
        for (int round = 0; round < 3; round++)
            FOR_SOME_SIZES(bytes) {
                if (sampled() && bytes > 100000) continue;
                char *out = filled(bytes, round + rank), *in = allocate(bytes);
                MPI_Request request;
                MPI_Rput(out, bytes, MPI_BYTE, NEXT, w.starts[NEXT], bytes, MPI_BYTE, w.win, &request);
                if (round == 1) MPI_Request_free(&request), MPI_Win_flush_local(NEXT, w.win);
                else MPI_Wait(&request, MPI_STATUS_IGNORE);
                memset(out, 0xdd, bytes);
                if (round == 2) MPI_Win_flush_all(w.win);
                else MPI_Win_flush(NEXT, w.win);
                MPI_Barrier(WORLD);
                MPI_Win_sync(w.win);
                CHECK_FILLED(w.memory, bytes, round + PREVIOUS);
                MPI_Rget(in, bytes, MPI_BYTE, NEXT, w.starts[NEXT], bytes, MPI_BYTE, w.win, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
                CHECK_FILLED(in, bytes, round + rank);
                MPI_Barrier(WORLD);
                free(out), free(in);
            }
        MPI_Win_unlock_all(w.win);
        close_window(&w);
    }
}

/* Whole arrays, every third element and single elements all land on rank 0 at once. */
static void accumulates_of_every_shape_are_atomic_together(void) {
    int count = sampled() ? 9000 : 60000, rounds = sampled() ? 2 : 12;
    long *ones = allocate(count * sizeof(long)), *old = allocate(count * sizeof(long)), fetched[50];
    for (int i = 0; i < count; i++) ones[i] = 1;
    MPI_Datatype thirds;
    MPI_Type_vector(count / 3, 1, 3, MPI_LONG, &thirds);
    MPI_Type_commit(&thirds);
    FOR_EACH_FLAVOUR(flavour)
        for (Epoch epoch = flavour % 2; epoch < EPOCHS; epoch += 2) {
            Window w = open_window(flavour, count * sizeof(long));
            begin(&w, epoch);
            for (int round = 0; round < rounds; round++) {
                MPI_Accumulate(ones, count, MPI_LONG, 0, w.starts[0], count, MPI_LONG, MPI_SUM, w.win);
                MPI_Accumulate(ones, count / 3, MPI_LONG, 0, w.starts[0], 1, thirds, MPI_SUM, w.win);
                for (int i = 0; i < COUNT(fetched); i++) MPI_Accumulate(ones, 1, MPI_LONG, 0, w.starts[0], 1, MPI_LONG, MPI_SUM, w.win);
            }
            for (int i = 0; i < COUNT(fetched); i++) MPI_Fetch_and_op(ones, &fetched[i], MPI_LONG, 0, w.starts[0], MPI_SUM, w.win);
            MPI_Get_accumulate(ones, count / 3, MPI_LONG, old, count / 3, MPI_LONG, 0, w.starts[0] + 8, 1, thirds, MPI_SUM, w.win);
            end(&w, epoch);
            for (int i = 1; i < COUNT(fetched); i++) CHECK_THAT(fetched[i], >, fetched[i - 1]);
            for (int i = 0; i < count / 3; i++) CHECK(old[i] >= rounds && old[i] < (rounds + 1) * ranks);
            for (int i = 0; i < count && rank == 0; i++) {
                long each = rounds * (1 + (i % 3 == 0)) + (i % 3 == 1) + (i == 0) * (rounds + 1) * COUNT(fetched);
                CHECK_EQUAL(((long *)w.memory)[i], each * ranks);
            }
            close_window(&w);
        }
    MPI_Type_free(&thirds);
    free(ones), free(old);
}

static void accumulates_from_one_origin_keep_their_order(void) {
    enum { LONG = 30000 };
    int *values = allocate(LONG * sizeof(int)), *seen = allocate(LONG * sizeof(int)), three = 3, five = 5, swapped, missed;
    for (int i = 0; i < LONG; i++) values[i] = i + 2;
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, LONG * sizeof(int));
        MPI_Aint at = w.starts[NEXT];
        begin(&w, LOCK);
        MPI_Accumulate(values, LONG, MPI_INT, NEXT, at, LONG, MPI_INT, MPI_REPLACE, w.win);
        MPI_Accumulate(&three, 1, MPI_INT, NEXT, at, 1, MPI_INT, MPI_MAX, w.win);
        MPI_Compare_and_swap(&five, &three, &swapped, MPI_INT, NEXT, at, w.win);
        MPI_Compare_and_swap(&three, &three, &missed, MPI_INT, NEXT, at, w.win);
        MPI_Accumulate(values, LONG, MPI_INT, NEXT, at, LONG, MPI_INT, MPI_SUM, w.win);
        MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, seen, LONG, MPI_INT, NEXT, at, LONG, MPI_INT, MPI_NO_OP, w.win);
        end(&w, LOCK);
        CHECK(swapped == 3 && missed == 5);
        for (int i = 0; i < LONG; i++) CHECK_EQUAL(seen[i], i ? 2 * values[i] : 7);
        close_window(&w);
    }
    free(values), free(seen);
}

static void pairs_keep_their_padding(void) {
    typedef struct { double value; int index, padding; } Pair;
    enum { PAIRS = 7000 };
    Pair *mine = allocate(PAIRS * sizeof(Pair));
    for (int i = 0; i < PAIRS; i++) mine[i] = (Pair){1 + (i % ranks == rank), rank, -1};
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, PAIRS * sizeof(Pair));
        begin(&w, FENCE);
        MPI_Accumulate(mine, 1, MPI_DOUBLE_INT, 0, w.starts[0], 1, MPI_DOUBLE_INT, MPI_MAXLOC, w.win);
        MPI_Accumulate(mine, PAIRS, MPI_DOUBLE_INT, 0, w.starts[0], PAIRS, MPI_DOUBLE_INT, MPI_MAXLOC, w.win);
        end(&w, FENCE);
        const Pair *best = (Pair *)w.memory;
        for (int i = 0; i < PAIRS && rank == 0; i++) CHECK(best[i].value == 2 && best[i].index == i % ranks && !best[i].padding);
        close_window(&w);
    }
    free(mine);
}

/* More types than a target remembers, each freed while its put is under way. */
static void many_short_lived_datatypes(void) {
    enum { TYPES = 40, ROW = 100 };
    FOR_EACH_FLAVOUR(flavour) {
        Window w = open_window(flavour, TYPES * ROW);
        begin(&w, POST_START);
        for (int i = 0; i < TYPES; i++) {
            MPI_Datatype type;
            MPI_Type_indexed(3, (int[]){1, 2, 1}, (int[]){i, -9, 45}, MPI_CHAR, &type);
            MPI_Type_commit(&type);
            MPI_Put("weft", 4, MPI_CHAR, NEXT, w.starts[NEXT] + i * ROW + 9, 1, type, w.win);
            MPI_Type_free(&type);
        }
        end(&w, POST_START);
        for (int i = 0; i < TYPES; i++) {
            char expected[ROW] = {'e', 'f', [54] = 't'};
            expected[9 + i] = 'w';
            CHECK_EQUAL(memcmp(w.memory + i * ROW, expected, ROW), 0);
        }
        close_window(&w);
    }
}

TESTS(TEST(puts_and_gets_move_exactly_their_bytes), TEST(a_flush_makes_puts_visible),
      TEST(accumulates_of_every_shape_are_atomic_together), TEST(accumulates_from_one_origin_keep_their_order),
      TEST(pairs_keep_their_padding), TEST(many_short_lived_datatypes))
