/* Each datatype constructor through C, in both widths: what it selects, and what it says of itself. */
#include "check.h"

#define INTS(...) ((int[]){__VA_ARGS__})
#define AINTS(...) ((MPI_Aint[]){__VA_ARGS__})
#define COUNTS(...) ((MPI_Count[]){__VA_ARGS__})

static MPI_Datatype type;

/* Writes the type's contents as "integers|addresses|large counts|number of types". */
static int describe(char *text) {
    MPI_Count n[4], counts[32];
    MPI_Aint addresses[32];
    MPI_Datatype types[4];
    int integers[32], combiner;
    MPI_Type_get_envelope_c(type, &n[0], &n[1], &n[2], &n[3], &combiner);
    MPI_Type_get_contents_c(type, 32, 32, 32, 4, integers, addresses, counts, types);
    for (int array = 0; array < 3; array++) {
        for (int i = 0; i < n[array]; i++)
            text += sprintf(text, &" %lld"[!i], array == 0 ? integers[i] : array == 1 ? addresses[i] : counts[i]);
        *text++ = '|';
    }
    sprintf(text, "%lld", (long long)n[3]);
    CHECK(types[0] == MPI_INT);
    return combiner;
}

/* One element of `type` takes these digits from 0 to 9, whether packed, sent or made external. */
static void selects(const char *digits, int combiner, const char *format, ...) {
    int all[10] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, packed[10], received[10], back[10] = {0};
    int n = (int)strlen(digits), position = 0, count;
    unsigned char external[40];
    char text[200], contents[200];
    va_list constants;
    va_start(constants, format);
    vsnprintf(contents, sizeof contents, format, constants);
    va_end(constants);
    MPI_Aint at = 0;
    MPI_Status status;
    CHECK(describe(text) == combiner);
    if (strcmp(text, contents)) {
        fprintf(stderr, "contents are %s, not %s\n", text, contents);
        exit(1);
    }
    MPI_Type_commit(&type);
    MPI_Pack(all, 1, type, packed, sizeof packed, &position, WORLD);
    MPI_Pack_external("external32", all, 1, type, external, sizeof external, &at);
    MPI_Sendrecv(all, 1, type, rank, 0, received, 10, MPI_INT, rank, 0, WORLD, &status);
    MPI_Get_elements(&status, type, &count);
    CHECK(position == 4 * n && at == 4 * n && count == n);
    at = 0;
    MPI_Unpack_external("external32", external, sizeof external, &at, back, 1, type);
    for (int i = 0; i < n; i++) {
        int digit = digits[i] - '0';
        CHECK(packed[i] == digit && received[i] == digit && external[4 * i + 3] == digit && back[digit] == digit);
    }
    MPI_Type_free(&type);
}

static void constructors(void) {
    MPI_Type_contiguous(3, MPI_INT, &type);
    selects("012", MPI_COMBINER_CONTIGUOUS, "3|||1");
    MPI_Type_contiguous_c(3, MPI_INT, &type);
    selects("012", MPI_COMBINER_CONTIGUOUS, "||3|1");
    MPI_Type_vector(3, 2, 4, MPI_INT, &type);
    selects("014589", MPI_COMBINER_VECTOR, "3 2 4|||1");
    MPI_Type_create_hvector(2, 1, 12, MPI_INT, &type);
    selects("03", MPI_COMBINER_HVECTOR, "2 1|12||1");
    MPI_Type_create_hvector_c(2, 1, 12, MPI_INT, &type);
    selects("03", MPI_COMBINER_HVECTOR, "||2 1 12|1");
    MPI_Type_indexed(2, INTS(1, 2), INTS(7, 3), MPI_INT, &type);
    selects("734", MPI_COMBINER_INDEXED, "2 1 2 7 3|||1");
    MPI_Type_indexed_c(2, COUNTS(1, 2), COUNTS(7, 3), MPI_INT, &type);
    selects("734", MPI_COMBINER_INDEXED, "||2 1 2 7 3|1");
    MPI_Type_create_hindexed(2, INTS(1, 2), AINTS(28, 4), MPI_INT, &type);
    selects("712", MPI_COMBINER_HINDEXED, "2 1 2|28 4||1");
    MPI_Type_create_indexed_block(2, 2, INTS(5, 1), MPI_INT, &type);
    selects("5612", MPI_COMBINER_INDEXED_BLOCK, "2 2 5 1|||1");
    MPI_Type_create_hindexed_block(2, 1, AINTS(8, 36), MPI_INT, &type);
    selects("29", MPI_COMBINER_HINDEXED_BLOCK, "2 1|8 36||1");
    MPI_Type_create_struct(2, INTS(1, 2), AINTS(16, 0), (MPI_Datatype[]){MPI_INT, MPI_INT}, &type);
    selects("401", MPI_COMBINER_STRUCT, "2 1 2|16 0||2");
    MPI_Type_create_struct_c(2, COUNTS(1, 2), COUNTS(16, 0), (MPI_Datatype[]){MPI_INT, MPI_INT}, &type);
    selects("401", MPI_COMBINER_STRUCT, "||2 1 2 16 0|2");
    MPI_Type_create_subarray(2, INTS(2, 5), INTS(2, 2), INTS(0, 3), MPI_ORDER_C, MPI_INT, &type);
    selects("3489", MPI_COMBINER_SUBARRAY, "2 2 5 2 2 0 3 %d|||1", MPI_ORDER_C);
    MPI_Type_create_subarray_c(2, COUNTS(2, 5), COUNTS(1, 2), COUNTS(1, 3), MPI_ORDER_FORTRAN, MPI_INT, &type);
    selects("79", MPI_COMBINER_SUBARRAY, "2 %d||2 5 1 2 1 3|1", MPI_ORDER_FORTRAN);
    MPI_Type_create_darray(2, 1, 1, INTS(10), INTS(MPI_DISTRIBUTE_CYCLIC), INTS(2), INTS(2), MPI_ORDER_C, MPI_INT, &type);
    selects("2367", MPI_COMBINER_DARRAY, "2 1 1 10 %d 2 2 %d|||1", MPI_DISTRIBUTE_CYCLIC, MPI_ORDER_C);
    MPI_Type_create_darray_c(2, 1, 1, COUNTS(10), INTS(MPI_DISTRIBUTE_BLOCK), INTS(MPI_DISTRIBUTE_DFLT_DARG), INTS(2),
                             MPI_ORDER_C, MPI_INT, &type);
    selects("56789", MPI_COMBINER_DARRAY, "2 1 1 %d %d 2 %d||10|1", MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG,
            MPI_ORDER_C);
    MPI_Type_create_resized(MPI_INT, -4, 12, &type);
    selects("0", MPI_COMBINER_RESIZED, "|-4 12||1");
    MPI_Type_dup(MPI_INT, &type);
    selects("0", MPI_COMBINER_DUP, "|||1");
}

static void absolute_addresses(void) {
    struct { char letter; double real; } out = {'w', 2.5}, in = {0, 0};
    MPI_Aint at[2];
    MPI_Datatype relative, members[2] = {MPI_CHAR, MPI_DOUBLE};
    MPI_Request request;
    MPI_Get_address(&out.letter, &at[0]);
    MPI_Get_address(&out.real, &at[1]);
    MPI_Type_create_struct(2, INTS(1, 1), at, members, &type);
    MPI_Type_create_struct(2, INTS(1, 1), AINTS(0, MPI_Aint_diff(at[1], at[0])), members, &relative);
    MPI_Type_commit(&type);
    MPI_Type_commit(&relative);
    MPI_Irecv(&in, 1, relative, 0, 0, MPI_COMM_SELF, &request);
    MPI_Type_free(&relative); /* the receive keeps what it needs */
    MPI_Send(MPI_BOTTOM, 1, type, 0, 0, MPI_COMM_SELF);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(in.letter == 'w' && in.real == 2.5);
    MPI_Type_free(&type);
}

static void sizes(void) {
    MPI_Count large, lb, extent;
    MPI_Datatype again;
    MPI_Status status;
    int size;
    MPI_Type_vector(1000000000, 1, 2, MPI_DOUBLE, &type);
    MPI_Type_size(type, &size);
    MPI_Type_size_c(type, &large);
    MPI_Type_get_extent_c(type, &lb, &extent);
    CHECK(size == MPI_UNDEFINED && large == 8000000000 && lb == 0 && extent == 15999999992);
    MPI_Type_free(&type);

    MPI_Status_set_elements_c(&status, MPI_SHORT, 5000000001);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Get_count_c(&status, MPI_BYTE, &large);
    MPI_Get_count(&status, MPI_INT, &size);
    CHECK(large == 10000000002 && size == MPI_UNDEFINED);

    MPI_Type_size(MPI_DOUBLE_INT, &size);
    MPI_Type_get_extent_c(MPI_DOUBLE_INT, &lb, &extent);
    CHECK(size == 12 && extent == 16);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type);
    CHECK(type == MPI_REAL8);
    MPI_Type_get_value_index(MPI_FLOAT, MPI_INT, &type);
    CHECK(type == MPI_FLOAT_INT);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &type);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    MPI_Type_size(type, &size);
    CHECK(size == 8 && again == type);
}

TESTS(TEST(constructors), TEST(absolute_addresses), TEST(sizes))
