/* Writes a table by columns, plain and compressed, with collective and independent IO, and reads it back by rows. */
#include "../check.h"

#include <hdf5.h>

enum { ROWS = 24000, WIDTH = 3 };

static hid_t good(hid_t result) {
    CHECK_THAT(result, >=, 0);
    return result;
}

static void move(hid_t table, bool writes, H5FD_mpio_xfer_t mode, hsize_t start[2], hsize_t count[2], int *values) {
    hid_t part = H5Dget_space(table), memory = H5Screate_simple(2, count, NULL), how = H5Pcreate(H5P_DATASET_XFER);
    good(H5Pset_dxpl_mpio(how, mode));
    good(H5Sselect_hyperslab(part, H5S_SELECT_SET, start, NULL, count, NULL));
    good(writes ? H5Dwrite(table, H5T_NATIVE_INT, memory, part, how, values)
                : H5Dread(table, H5T_NATIVE_INT, memory, part, how, values));
    good(H5Dclose(table));
}

static void round_trip(bool compressed, H5FD_mpio_xfer_t mode) {
    hsize_t columns = WIDTH * ranks, rows = ROWS / ranks;
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), layout = H5Pcreate(H5P_DATASET_CREATE);
    good(H5Pset_fapl_mpio(access, WORLD, MPI_INFO_NULL));
    if (compressed) good(H5Pset_chunk(layout, 2, (hsize_t[]){1000, columns})), good(H5Pset_deflate(layout, 1));
    int *values = allocate(ROWS * WIDTH * sizeof(int));
    for (int i = 0; i < ROWS * WIDTH; i++) values[i] = i / WIDTH * columns + rank * WIDTH + i % WIDTH;

    hid_t file = good(H5Fcreate("table.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access));
    hid_t shape = H5Screate_simple(2, (hsize_t[]){ROWS, columns}, NULL);
    hid_t table = good(H5Dcreate2(file, "table", H5T_NATIVE_INT, shape, H5P_DEFAULT, layout, H5P_DEFAULT));
    move(table, true, mode, (hsize_t[]){0, rank * WIDTH}, (hsize_t[]){ROWS, WIDTH}, values);
    good(H5Fclose(file));

    file = good(H5Fopen("table.h5", H5F_ACC_RDONLY, access));
    move(good(H5Dopen2(file, "table", H5P_DEFAULT)), false, mode, (hsize_t[]){rank * rows, 0}, (hsize_t[]){rows, columns}, values);
    good(H5Fclose(file));
    for (hsize_t i = 0; i < rows * columns; i++) CHECK_EQUAL(values[i], rank * rows * columns + i);
}

static void collective(void) { round_trip(false, H5FD_MPIO_COLLECTIVE); }
static void compressed(void) { round_trip(true, H5FD_MPIO_COLLECTIVE); }
static void independent(void) { round_trip(false, H5FD_MPIO_INDEPENDENT); }

TESTS(TEST(collective), TEST(compressed), TEST(independent))
